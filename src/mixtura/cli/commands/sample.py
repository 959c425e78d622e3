"""The options of `mixtura sample`."""

from pathlib import Path
from typing import Annotated

from mixtura.cli.commands.options import (
    ModelPath,
    Seed,
    option,
)

_MAX_ROWS = 10**8


def run_command(
    model: ModelPath,
    row_count: Annotated[
        int,
        option("The number of rows.", "-n", "--rows", min=1, max=_MAX_ROWS, show_default=True, metavar="N"),
    ] = 10,
    seed: Seed = 0,
    output: Annotated[
        Path | None, option("Write to this file instead of standard output.", "-o", "--output")
    ] = None,
) -> None:
    """Sample rows from a mixture.

    \b
    ExampleName:
      mixtura sample table.model -n 1000 -o synthetic.csv
    """
    from mixtura.cli.predicting import run_sample

    run_sample(model, row_count=row_count, seed=seed, output_path=output)
