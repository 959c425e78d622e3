"""Delimited text gives the same table however it was saved, or an error that names the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import convert_to_dict, read_content

from mixtura.tables import reading
from mixtura.tables.table import ReadOptions

CLEAN = "kind,size,mass\nred,1.5,1200\nblue,-2.25,\nred,3,4500.5\nred,0.125,17\n"
EXPECTED = {
    "kind": ["red", "blue", "red", "red"],
    "size": [1.5, -2.25, 3, 0.125],
    "mass": [1200, None, 4500.5, 17],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": EUROPEAN,
    "thousands with points": EUROPEAN.replace("1200", "1.200").replace("4500", "4.500"),
    "thousands with commas": CLEAN.replace("1200", '"$1,200"').replace("4500.5", '"4,500.5"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "mixed line endings": CLEAN.replace("\nred", "\rred"),
    "titles": 'Samples, spring\n"Taken by\nthe lab",,\n\n' + CLEAN,
    "title with a comma": "Samples, spring\n" + EUROPEAN,
    "excel directive": "sep=;\n" + EUROPEAN,
    "blank lines": CLEAN.replace("\nred", "\n\n  \nred") + "\n\n",
    "padding": CLEAN.replace(",", " , ").replace("\nred", '\n "red"'),
    "markers": CLEAN.replace("25,\n", "25,N/A\n"),
    "short row": CLEAN.replace("25,\n", "25\n"),
    "case": CLEAN.replace("red,3", "RED ,3"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in data": CLEAN.replace("\n", ",\n").replace("mass,", "mass"),
    "repeated header": CLEAN.replace("red,3", "kind,size,mass\nred,3"),
    "totals and footnote": CLEAN + "Total,2.375,5717.5\n\nSource: the lab\n",
    "spaces": CLEAN.replace("25,\n", "25,NA\n").replace(",", "   "),
    "unicode minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "parentheses": CLEAN.replace("-2.25", "(2.25)"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_equals_clean_file(name, tmp_path):
    assert convert_to_dict(read_content(tmp_path, VARIANTS[name])) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding_option(encoding, tmp_path):
    content = CLEAN.replace("size", "größe").encode(encoding)
    assert convert_to_dict(read_content(tmp_path, content, encoding=encoding))["größe"] == EXPECTED["size"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,2\n3,4.5\n", {"column_1": [1.5, 3], "column_2": [2, 4.5]}),
        ("1,5;2\n3;4,5\n", {"column_1": [1.5, 3], "column_2": [2, 4.5]}),
        ("1.5,red\n3,red\n", {"column_1": [1.5, 3], "column_2": ["red", "red"]}),
        ("0,1\n1.5,2\n3,4.5\n", {"0": [1.5, 3], "1": [2, 4.5]}),
        ("n,100m,400 nm\np,1,2\nq,3,4\n", {"n": ["p", "q"], "100m": [1, 3], "400 nm": [2, 4]}),
        ("2022\n1.5\n2\n3\n4\n5\n6\n", {"2022": [1.5, 2, 3, 4, 5, 6]}),
        ("2022\n1500\n2\n3\n4\n5\n6\n", {"column_1": [2022, 1500, 2, 3, 4, 5, 6]}),
        ("x y\n1.120 2.500\n3.250 4.125\n", {"x": [1.12, 3.25], "y": [2.5, 4.125]}),
        ('a,b\n"$150,000+",1\n"$0 - $9,999",2\n', {"a": ["$150,000+", "$0 - $9,999"], "b": [1, 2]}),
        ("# of rooms,b\n1,2.5\n3,4\n", {"# of rooms": [1, 3], "b": [2.5, 4]}),
        ("Title\n\nx\n1.5\n2\n", {"x": [1.5, 2]}),
        ("x\n1,5\n2\n3,25\n", {"x": [1.5, 2, 3.25]}),
        ("x\n1.5\n\n2\n\n", {"x": [1.5, None, 2]}),
        ("x\n1 200\n3 400\n", {"x": [1200, 3400]}),
        (",x,x\n0,1.5,2\n1,3,4\n", {"column_1": [0, 1], "x": [1.5, 3], "x_3": [2, 4]}),
        ("^b$,*\n1,2\n3,4\n", {"^b$": [1, 3], "*": [2, 4]}),
        ("a,b\nx^,1\ny,2\n", {"a": ["x^", "y"], "b": [1, 2]}),
        ("u,v\nv,v\nu,u\n", {"column_1": ["u", "v", "u"], "column_2": ["v", "v", "u"]}),
        ("p,q\nu,v\np,q\nv,u\n", {"p": ["u", "v"], "q": ["v", "u"]}),
    ],
)
def test_header_detection(content, expected, tmp_path):
    assert convert_to_dict(read_content(tmp_path, content)) == expected


@pytest.mark.parametrize(
    "cell",
    [
        '5" pipe',
        "Comedy|Drama",
        "a;b;c",
        '"x;y"',
        "1|2|3",
        '"Big" Joe',
        "a\tb",
        '"two\nlines"',
        '"lone\rreturn"',
        "x" * 200_000,
    ],
    ids=lambda cell: cell[:12],
)
def test_text_cell_does_not_affect_parsing(cell, tmp_path):
    content = "a,b,note\n" + "".join(f"{index}.5,{index % 7},{cell}\n" for index in range(25))
    actual = convert_to_dict(read_content(tmp_path, content))
    assert actual == pd.read_csv(io.StringIO(content)).to_dict("list")


def test_empty_row_is_kept_with_its_number(tmp_path):
    typed = read_content(tmp_path, 'a,b\n1,"x\ny"\n,\n\n2,z\n,\n')
    assert convert_to_dict(typed)["a"] == [1, None, 2, None]
    assert typed.table.row_numbers.tolist() == [2, 3, 5, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (",,\n,,\n", "it is empty"),
        ("a,b\n", "a header but no rows"),
        ("Title\na,b\n1,2\n\n3,oops\n5,6\n", "Column 'b' .* 'oops' in row 5"),
        ("a,b\n1,2\n3,inf\n", "'inf' in row 3"),
        ("a,b\n1,2\n1,2\n3,4,5\n1,2\n", "row 4 has 3 cells"),
        ('a,b\n1,x\n2,y\n3,"5 inch\n4,z\n', "quotation mark in row 4"),
        ('a,b\n1,x\n1,x\n1,x\n2,"5 inch\n3,y\n4,"7 inch\n', "quotation mark in row 5"),
        ("p;q,r\ns;t,u\n", "Pass --separator"),
        ("größe,b\n1,2\n".encode("latin-1"), "line 1 is not UTF-8.*--encoding"),
        (b"a,b\n" + b"1,x\n" * 400 + b"2,\xe9\n", "line 402 is not UTF-8.*--encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8.*--encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "Cannot read"),
    ],
)
def test_error_names_the_cause(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        convert_to_dict(read_content(tmp_path, content))


@given(
    st.lists(st.text('ab" ,;\n', min_size=1, max_size=6).map("x{}x".format), min_size=1, max_size=60),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_partitions_equal_the_written_rows(
    tmp_path, monkeypatch, labels, separator, line_end, has_inch_marks
):
    monkeypatch.setattr(reading, "PARTITION_BYTES", 100)
    monkeypatch.setattr(reading, "MIN_PARTITION_ROWS", 1)
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=line_end)
    writer.writerow(["value", "label", "size"])
    expected = [(f"{index % 3}.5", label, "5in") for index, label in enumerate(labels)]
    writer.writerows(expected)
    inch = '"' if has_inch_marks else "in"
    (path := tmp_path / "table").write_bytes(text.getvalue().replace("in", inch).encode())
    tables = [load() for load in reading.partition_file(str(path), ReadOptions(separator))]
    assert pl.concat([table.frame for table in tables]).rows() == [(*row[:2], f"5{inch}") for row in expected]
    actual_numbers = np.concatenate([table.row_numbers for table in tables])
    assert actual_numbers.tolist() == list(range(2, 2 + len(labels)))
