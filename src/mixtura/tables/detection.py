"""Detection of the separator and the header from the first rows of a text file."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from mixtura.tables.numbers import get_unit, is_missing, is_number

type Rows = Sequence[Sequence[str]]

NO_SEPARATOR = "\x1f"  # ASCII's unit separator, which leaves each line of a one-column file whole
# One name above numbers that contain a decimal comma, or spaces between their thousands.
_ONE_COLUMN = re.compile(r"[^\W\d]([^,;\t|\n]*(\n-?\d+(,\d+)?)+|\w*(\n-?\d{1,3}( \d{3})*(,\d+)?)+)")
_YEAR = re.compile(r"(19|20)\d\d")
_YEAR_SIZED = re.compile(r"[12]\d{3}\b")
_SAMPLE_ROWS = 20
_SAMPLE_COLUMNS = 200


def detect_separator(read_rows: Callable[[str], Rows]) -> str:
    """Choose the separator whose table starts first, and then the one that yields more numbers.

    A separator that occurs only inside cells does not split the header, so its table starts later.
    """
    lines = [row[0] for row in read_rows(NO_SEPARATOR) if any(row)]
    if directive := re.fullmatch(r"sep=(.)", lines[0]):  # Excel's convention
        return directive[1]
    if _ONE_COLUMN.fullmatch("\n".join(lines)):
        return ";"
    scores = {separator: _score_rows(read_rows(separator)) for separator in "\t;,|"}
    scores = {separator: score for separator, score in scores.items() if score}
    # Spaces also occur in text and between digits, so they must yield more numbers than any other reading.
    numeric_fraction = (_score_rows(read_rows(" ")) or (0, 0))[1]
    if all(numeric_fraction == 1 > score[1] for score in scores.values()) and numeric_fraction >= 0.4:
        return " "
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and best[0] != "\t":
        raise ValueError(f"its cells may be separated by {best[0]!r} or by {best[1]!r}. Pass --separator")
    return best[0] if best else NO_SEPARATOR


def _score_rows(rows: Rows) -> tuple[float, ...]:
    """Return minus the table's first row and its fraction of numbers, or () if most rows are not split."""
    rows = [row for row in rows if len(row) > 1 or any(row)]
    is_split = [len(row) > 1 for row in rows]
    if is_split[len(rows) // 2 :].count(True) < len(rows) / 4:
        return ()
    start = max(range(len(rows)), key=lambda index: [*is_split[index : index + 5], False].index(False))
    cells = [cell for row in rows[len(rows) // 2 :][:_SAMPLE_ROWS] for cell in row[:_SAMPLE_COLUMNS]]
    cells = [cell for cell in cells if not is_missing(cell)]
    return -start, len([*filter(is_number, cells)]) / max(len(cells), 1)


def detect_header(rows: Rows) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row holds the column names."""
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    indices = [index for index, row in enumerate(rows) if any(row)]
    while len(indices) > 1 and (first_row := rows[indices[0]])[0].startswith(("# ", "sep=")):
        if len(first_row) == width and first_row[0][0] == "#" and not rows[indices[1]][0].startswith("# "):
            break  # NumPy writes its header as the last comment
        del indices[0]
    body = [rows[index][:width][:_SAMPLE_COLUMNS] for index in indices[len(indices) // 2 :]]
    observed = Counter(column for row in body for column, cell in enumerate(row) if not is_missing(cell))
    numbers = Counter(column for row in body for column, cell in enumerate(row) if is_number(cell))
    numeric_columns = sorted(column for column, count in numbers.items() if count > observed[column] / 2)

    def get_cells(index: int, columns: Sequence[int]) -> list[str]:
        return [rows[index][column] if column < len(rows[index]) else "" for column in columns]

    units = {(column, get_unit(cell)) for row in body for column, cell in enumerate(row)}

    def has_numbers(index: int) -> bool:
        """A name such as "400 nm" is not one of its column's numbers, which lack that unit."""
        cells = zip(numeric_columns, get_cells(index, numeric_columns), strict=True)
        pairs = [(column, get_unit(cell)) for column, cell in cells if not is_missing(cell)]
        matches = [unit == "" or (unit is not None and (column, unit) in units) for column, unit in pairs]
        return matches.count(True) > len(matches) / 2

    def is_dense(index: int) -> bool:
        """A title fills few columns. The first column is not counted, because an index has no name."""
        cells = get_cells(index, sorted(observed)[1:] or list(observed))
        return cells.count("") <= len(cells) / 4

    start = next(filter(is_dense, indices), indices[0])
    if len(observed) == 1 and (first_number := next(filter(has_numbers, indices), None)) is not None:
        start = max((index for index in indices if index < first_number), default=first_number)
    if not has_numbers(start) and _count_recurring_labels(rows[start], rows[start + 1 :]) <= 0:
        return start, True
    for index in reversed(indices[: indices.index(start)]):  # sparse rows may precede the first dense one
        if len(rows[index]) == 1 < width:  # a title, or a count of the rows
            break
        if not has_numbers(index) and _count_recurring_labels(rows[index], rows[index + 1 :]) <= 0:
            if len([*filter(None, rows[index])]) > 1:
                return index, True
            break
        start = index
    return start, _are_numeric_names(get_cells(start, numeric_columns), rows[start + 1 :]) or (
        _count_recurring_labels(rows[start], rows[start + 1 :]) < 0 and len(rows) > _SAMPLE_ROWS
    )


def _count_recurring_labels(row: Sequence[str], rows_below: Rows) -> int:
    """Count the cells that occur again in their column, less those that are new to a categorical column."""
    other_rows = [other for other in rows_below if other != row]
    balance = 0
    for column, cell in enumerate(row[:_SAMPLE_COLUMNS]):
        if is_missing(cell) or is_number(cell):
            continue
        counts = Counter(other[column] for other in other_rows if column < len(other))
        if cell in counts:
            balance += 1
        elif min(counts.values(), default=0) > 1 or all(map(is_number, filter(None, counts))):
            balance -= 1
    return balance


def _are_numeric_names(cells: Sequence[str], rows_below: Rows) -> bool:
    """Whether `cells` are integers that name columns: consecutive ones, or years unlike any value."""
    cells = [cell for cell in cells if cell]
    if not cells or not all(cell.isascii() and cell.isdigit() for cell in cells):
        return False
    values = {cell for row in rows_below for cell in row[:_SAMPLE_COLUMNS] if is_number(cell)}
    if all(map(_YEAR.fullmatch, cells)) and len(values) > 5 and not any(map(_YEAR_SIZED.match, values)):
        return True
    if [int(cell) - index for index, cell in enumerate(cells)] != [int(cells[0])] * len(cells):
        return False
    if all(value.isdigit() for value in values):
        return len(cells) > 2 and not values.issuperset(cells)
    return len(cells) > 2 or cells[0] == "0"
