"""The options and arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import ArgumentInfo, OptionInfo


def option(help_text: str, *names: str, **settings: Any) -> OptionInfo:
    """Declare a case-insensitive option. Its default is hidden unless `settings` has `show_default`."""
    settings = {"show_default": False, "case_sensitive": False, **settings}
    return typer.Option(*names, help=help_text, **settings)


def argument(help_text: str, metavar: str) -> ArgumentInfo:
    """Declare a positional argument."""
    return typer.Argument(help=help_text, metavar=metavar, show_default=False)


class ColorSpaceName(StrEnum):
    RGB = "rgb"
    OKLAB = "oklab"


DATA_HELP = (
    "CSV or TSV (also gzipped), Parquet, Arrow, xlsx, .npy, a directory of them, or - for standard input."
)

Seed = Annotated[int, option("The random seed.", min=0, max=2**32 - 1, show_default=True, metavar="N")]
Json = Annotated[bool, option("Print one JSON object instead of the summary.", "--json")]
Separator = Annotated[
    str | None, option("The field separator, or 'tab'. Detected by default.", metavar="CHAR")
]
Decimal = Annotated[str | None, option("The decimal mark: '.' or ','. Detected by default.", metavar="CHAR")]
Encoding = Annotated[
    str | None, option("The encoding of a text file, such as cp1252. UTF-8 by default.", metavar="NAME")
]
HeaderRow = Annotated[
    int | None, option("The row of column names; 0 for none. Detected by default.", min=0, metavar="N")
]
Sheet = Annotated[
    str | None, option("The sheet of a workbook. The largest visible one by default.", metavar="NAME")
]
ModelPath = Annotated[Path, argument("A model that `fit -o` saved.", "MODEL")]
ImagePath = Annotated[Path, argument("An image in any format that Pillow reads.", "IMAGE")]
ColorSpaceOption = Annotated[
    ColorSpaceName, option("The color space of distances. oklab is perceptual.", show_default=True)
]
