"""Conversion of a workbook's sheet to CSV, which is then read like any other text table."""

import csv
import datetime
import io

import python_calamine as calamine


def convert_workbook(content: bytes, sheet_name: str | None, decimal: str) -> tuple[bytes, list[str]]:
    """Return the sheet as CSV with one record for each row, and a note if there are several sheets."""
    try:
        workbook = calamine.load_workbook(io.BytesIO(content))
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            raise ValueError(f"it has no sheet {sheet_name!r}, only {workbook.sheet_names}")
        visible_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.visible == calamine.SheetVisibleEnum.Visible
        ]
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=True)
            for name in ([sheet_name] if sheet_name else visible_names)
        ]
        sheets = [sheet for sheet in sheets if sheet.height]
        if not sheets:
            raise ValueError(f"no visible sheet has data. Pass --sheet with one of {workbook.sheet_names}")
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise ValueError(
            f"it is not a workbook that can be opened ({error}). Save it again as xlsx"
        ) from None
    rows = [[_format_cell(value, decimal) for value in row] for row in values]
    try:
        merged_ranges = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        merged_ranges = []
    for (top, left), (bottom, right) in merged_ranges:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        # A range that spans columns is filled only beside other cells. Alone in its row, it is a title.
        has_neighbors = any(rows[top][:left] + rows[top][right + 1 :])
        for row in rows[top : bottom + 1]:
            for column in range(left, min(right + 1, len(row)) if has_neighbors else left + 1):
                row[column] = rows[top][left]
    csv.writer(output := io.StringIO(), lineterminator="\n").writerows(rows)
    notes = [f"Read the largest sheet, {sheet.name!r}. Choose another with --sheet."]
    return output.getvalue().encode(), notes if len(sheets) > 1 else []


def _format_cell(value: object, decimal: str) -> str:
    match value:
        case float():
            return repr(value).removesuffix(".0").replace(".", decimal)
        case bool():
            return str(value).lower()
        case calamine.CellError():
            return value.value
        case datetime.timedelta():
            sign = "-" if value.days < 0 else ""
            hours, remainder = divmod(abs(value), datetime.timedelta(hours=1))
            return f"{sign}{hours}{str(remainder)[1:]}"
    return str(value).replace("\r\n", "\n").replace("\r", "\n")
