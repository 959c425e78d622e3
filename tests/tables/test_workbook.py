import datetime
import io
from contextlib import contextmanager

import pytest
import xlsxwriter
from table_files import convert_to_dict, read_content


@contextmanager
def create_workbook(stream):
    with xlsxwriter.Workbook(stream) as workbook:
        sheet = workbook.add_worksheet("Data")
        sheet.merge_range(0, 1, 0, 3, "Samples")
        sheet.write_row(2, 1, ["a", "b", "c"])
        sheet.write_column(3, 1, [1.25e-12, 950, 1.125, 4])
        sheet.write_column(3, 2, [1.125, 2, 3, 4])
        yield workbook, sheet


def test_title_is_skipped_and_numbers_are_exact(tmp_path):
    with create_workbook(stream := io.BytesIO()) as (workbook, sheet):
        workbook.add_worksheet("Notes").write(0, 0, "read me")
        workbook.add_chartsheet().set_chart(chart := workbook.add_chart({"type": "bar"}))
        chart.add_series({"values": "=Data!$B$4:$B$7"})
        sheet.write_column(3, 3, [True, False, True, True])
    typed = read_content(tmp_path, stream.getvalue())
    assert convert_to_dict(typed) == {
        "a": [1.25e-12, 950, 1.125, 4],
        "b": [1.125, 2, 3, 4],
        "c": [True, False, True, True],
    }
    assert typed.table.row_numbers.tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("method", ["hide", "very_hidden"])
def test_hidden_sheet_is_read_only_by_name(method, tmp_path):
    with create_workbook(stream := io.BytesIO()) as (workbook, _):
        (hidden_sheet := workbook.add_worksheet("Lookup")).write_column(0, 0, ["u", *range(100)])
        getattr(hidden_sheet, method)()
    assert list(read_content(tmp_path, stream.getvalue()).cells) == ["a", "b", "c"]
    assert list(read_content(tmp_path, stream.getvalue(), sheet="Lookup").cells) == ["u"]


def test_merged_range_fills_each_row(tmp_path):
    with create_workbook(stream := io.BytesIO()) as (_, sheet):
        sheet.merge_range(3, 3, 5, 3, "north")
    assert convert_to_dict(read_content(tmp_path, stream.getvalue()))["c"] == ["north"] * 3 + [None]


def test_durations_and_dates_keep_their_values(tmp_path):
    with create_workbook(stream := io.BytesIO()) as (workbook, sheet):
        sheet.write_column(3, 3, [1.5, 0.03125], workbook.add_format({"num_format": "[h]:mm"}))
        sheet.write(5, 3, datetime.date(2024, 2, 29), workbook.add_format({"num_format": "dd/mm/yy"}))
        sheet.write(6, 3, "two\nlines")
    actual = convert_to_dict(read_content(tmp_path, stream.getvalue()))["c"]
    assert actual == ["36:00:00", "0:45:00", "2024-02-29", "two\nlines"]


def test_error_cell_is_refused_with_its_row(tmp_path):
    with create_workbook(stream := io.BytesIO()) as (_, sheet):
        sheet.write(3, 3, "two\nlines")
        sheet.write_formula(5, 2, "=1/0", None, "#DIV/0!")
    with pytest.raises(ValueError, match="'#DIV/0!' in row 6"):
        read_content(tmp_path, stream.getvalue()).get_numbers("b")


def test_other_zip_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not a workbook"):
        read_content(tmp_path, b"PK\x03\x04 no workbook")
