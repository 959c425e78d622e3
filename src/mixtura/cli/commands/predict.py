"""The options of `mixtura predict`."""

from pathlib import Path
from typing import Annotated

from mixtura.cli.commands.options import (
    DATA_HELP,
    Decimal,
    Encoding,
    HeaderRow,
    ModelPath,
    Separator,
    Sheet,
    argument,
    option,
)


def run_command(
    model: ModelPath,
    data: Annotated[str, argument(DATA_HELP, "DATA")],
    output: Annotated[
        Path | None, option("Write to this file instead of standard output.", "-o", "--output", "--labels")
    ] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Add each row's cluster to a table. Columns are matched by name.

    \b
    ExampleName:
      mixtura predict table.model new.csv -o labeled.csv
    """
    from mixtura.cli.predicting import run_predict
    from mixtura.tables.table import ReadOptions

    read_options = ReadOptions(
        separator=separator, decimal=decimal, header_row=header_row, sheet=sheet, encoding=encoding
    )
    run_predict(model, data, read_options=read_options, output_path=output)
