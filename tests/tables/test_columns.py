"""Numbers are read at the right magnitude, or refused."""

import io

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import convert_to_dict, read_content

from mixtura.tables.numbers import parse_numbers


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('a,b\n950,"1,5"\n1.120,"2,25"\n', [950, 1120]),
        ("a;b\n950;1\n1.120;2\n1.200.300;3\n", [950, 1120, 1200300]),
        ("a,b\n1.120,1\n2.305,2\n", [1.12, 2.305]),
        ("a,b\n1.125,1.5\n2,2\n", [1.125, 2]),
        ('a,b\n950,1.5\n"1,120",2\n', [950, 1120]),
        ("a,b\n5 mm,1\n0,2\n7.5mm,3\n", [5, 0, 7.5]),
        ("a,b\n-$5,1\n$-6,2\n7,3\n", [-5, -6, 7]),
    ],
)
def test_numbers_with_evidence(content, expected, tmp_path):
    assert read_content(tmp_path, content).get_numbers("a").tolist() == expected


@pytest.mark.parametrize(
    "content",
    [
        "a;b\n950;1\n1.120;2\n",
        "a\tb\n1.950\t1\n1.120\t2\n",
        "a;b\n1.950;1\n1.120;2\n",
        "a\tb\n950\t1\n1.125\t2\n",
        "a,b\n950,1.5\n1.120,2\n",
        "a;b\n1,200;2\n3,400;4\n",
    ],
)
def test_ambiguous_mark_is_refused_until_specified(content, tmp_path):
    with pytest.raises(ValueError, match=r"row \d .* decimals or thousands. Pass --decimal"):
        read_content(tmp_path, content).get_numbers("a")
    values = [read_content(tmp_path, content, decimal=mark).get_numbers("a")[1] for mark in ".,"]
    assert max(values) == pytest.approx(1000 * min(values))


@pytest.mark.parametrize(
    "cells", [("25k", "25000"), ("25%", "0.25"), ("$25", "¥2500"), ("25 mm", "3 cm"), ("2k", "2M")]
)
def test_mixed_units_are_refused(cells, tmp_path):
    typed = read_content(tmp_path, "a,b\n{0},1\n{1},2\n{0},3\n{1},4\n".format(*cells))
    assert typed.is_numeric("a")
    with pytest.raises(ValueError, match="mixes units") as error:
        typed.get_numbers("a")
    assert all(repr(cell) in str(error.value) for cell in cells)


def test_codes_with_letters_are_labels(tmp_path):
    assert convert_to_dict(read_content(tmp_path, "a,b\n1st,1\n2nd,2\n1st,3\n"))["a"] == ["1st", "2nd", "1st"]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("dtype", [pl.UInt64, pl.Int128])
def test_wide_integer_categories_stay_distinct(file_format, dtype, tmp_path):
    frame = pl.DataFrame({"a": pl.Series([2**63, 2**63 + 1], dtype=dtype), "b": [0.5, 1.5]})
    getattr(frame, f"write_{file_format}")(stream := io.BytesIO())
    assert read_content(tmp_path, stream.getvalue()).get_column("a", is_categorical=True).n_unique() == 2


@pytest.mark.parametrize("file_format", ["parquet", "ipc"])
def test_typed_strings_are_unchanged(file_format, tmp_path):
    expected = {"region": ["NA", "na", " EU", "", None], " two  words": ["1", "2", "01", "true", "'=x"]}
    getattr(pl.DataFrame(expected), f"write_{file_format}")(stream := io.BytesIO())
    assert convert_to_dict(read_content(tmp_path, stream.getvalue())) == expected


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["", " €", "%"]),
)
def test_formatted_numbers_are_parsed(values, symbols, unit):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", symbols)) + unit for value in values]
    actual = parse_numbers(pl.Series(cells), symbols[1])
    assert actual.values.tolist() == [float(f"{value:.2f}") for value in values]
    assert set(actual.units) <= {unit.strip()}
