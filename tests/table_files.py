"""Reading a table from content that a test supplies."""

from mixtura.tables.columns import TypedColumns
from mixtura.tables.reading import read_table
from mixtura.tables.table import ReadOptions


def read_content(directory, content, **options):
    (path := directory / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    return TypedColumns(read_table(str(path), ReadOptions(**options)))


def convert_to_dict(typed):
    """Return each column as numbers if it is numeric, and otherwise as labels."""
    return {name: typed.get_column(name, not typed.is_numeric(name)).to_list() for name in typed.cells}
