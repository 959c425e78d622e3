import io

import numpy as np
import pandas as pd
import polars as pl
from table_files import read_content

from mixtura.tables.roles import Role, detect_role


def detect_roles(typed):
    return {name: detect_role(typed, name) for name in typed.cells}


def test_roles_of_text_columns(tmp_path):
    index = np.arange(60)
    groups = {
        Role.MEASUREMENT: {"mass": index * 1.5, "age": index * 7 % 50, "humid": index / 7, "^b$": index / 3},
        Role.IDENTIFIER: {
            "CustomerID": index * 37,
            "number": index[::-1] + 100,
            "sample id": [f"A{i}" for i in index],
        },
        Role.DATE: {"when": [f"{1 + i % 28}/03/2020" for i in index], "Year": 2000 + index % 4},
        Role.TEXT: {
            "remark": [f"note {i} of many" for i in index],
            "ticket": [f"PC/{i}" if i % 3 == 0 else str(i * i) for i in index],
            "seat": [f"{i}{'ABC'[i % 3]}" for i in index],
        },
        Role.LABELS: {"kind": ["a", "b", "c"] * 20},
        Role.CODES: {"rating": index % 5},
        Role.FLAG: {"flag": index % 2},
        Role.CONSTANT: {"site": ["north"] * 60},
        Role.EMPTY: {"spare": ["NA"] * 60},
    }
    frame = pl.DataFrame({name: cells for group in groups.values() for name, cells in group.items()})
    expected = {name: role for role, group in groups.items() for name in group}
    assert detect_roles(read_content(tmp_path, frame.write_csv())) == expected


def test_roles_of_pandas_types(tmp_path):
    frame = pd.DataFrame(
        {
            "period": pd.period_range("2020-01", periods=30, freq="M"),
            "interval": pd.interval_range(0, 30),
            "duration": pd.to_timedelta(np.arange(30), "h"),
            "size": np.arange(30) / 7,
        },
        index=pd.Index(np.arange(30) / 3, name="depth"),
    )
    frame.to_parquet(stream := io.BytesIO())
    assert list(detect_roles(read_content(tmp_path, stream.getvalue())).values()) == [
        Role.OTHER,
        Role.OTHER,
        Role.DATE,
        Role.MEASUREMENT,
        Role.INDEX,
    ]
