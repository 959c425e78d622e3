import io

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from table_files import convert_to_dict, read_content

from mixtura.tables.writing import write_table


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
)
def test_written_numbers_read_back_exactly(tmp_path, values, dialect):
    frame = pl.DataFrame({"a": [0.5, *values], "b": [*values, 0.25]})
    write_table([frame], stream := io.BytesIO(), "x.tsv" if dialect[0] == "\t" else "x.csv", *dialect)
    assert convert_to_dict(read_content(tmp_path, stream.getvalue())) == frame.to_dict(as_series=False)


def test_formulas_are_escaped():
    cells = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", " =x", "-1.5", "-1,5e-3", "-", "plain"]
    write_table([pl.DataFrame({"=name": cells})], stream := io.BytesIO())
    actual = pl.read_csv(stream.getvalue(), infer_schema=False)
    assert actual["'=name"].to_list() == ["'" + cell for cell in cells[:5]] + cells[5:]


def test_wide_frame_keeps_its_shape():
    frame = pl.DataFrame(np.arange(6000).reshape(3, 2000))
    write_table([frame], stream := io.BytesIO())
    assert pl.read_csv(stream.getvalue()).equals(frame)


def test_parquet_partitions_get_a_common_schema():
    frames = [pl.DataFrame({"^a$": [1], "*": [None]}), pl.DataFrame({"^a$": [2.5], "*": ["x"]})]
    write_table(frames, stream := io.BytesIO(), "x.parquet")
    assert pl.read_parquet(stream.getvalue()).to_dict(as_series=False) == {"^a$": [1, 2.5], "*": [None, "x"]}
