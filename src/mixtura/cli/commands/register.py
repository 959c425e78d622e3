"""The options of `mixtura register`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mixtura.cli.commands.options import Decimal, Encoding, HeaderRow, Json, Seed, Separator, option


class TransformType(StrEnum):
    RIGID = "rigid"
    SIMILARITY = "similarity"
    AFFINE = "affine"
    NONRIGID = "nonrigid"


PointsPath = Annotated[Path, typer.Argument(help="Points in CSV, XYZ, .npy, PLY or OBJ.", show_default=False)]
FeaturesPath = Annotated[Path | None, option("A table with a descriptor for each point.", metavar="TABLE")]


def run_command(
    source: PointsPath,
    target: PointsPath,
    output: Annotated[
        Path | None, option("Write the transformed source.", "-o", "--output", metavar="OUT")
    ] = None,
    transform: Annotated[
        TransformType, option("The type of transform.", show_default=True)
    ] = TransformType.RIGID,
    save: Annotated[
        Path | None, option("Write the transform: as .json, or else for mixtura.load.", metavar="OUT")
    ] = None,
    matches: Annotated[Path | None, option("Write each source point's match.", metavar="OUT.csv")] = None,
    plot: Annotated[
        Path | None, option("Plot the point sets before and after registration.", metavar="OUT.png")
    ] = None,
    source_features: FeaturesPath = None,
    target_features: FeaturesPath = None,
    landmarks: Annotated[
        Path | None, option("Known pairs: a source row and a target row, from 0.", metavar="TABLE")
    ] = None,
    initial: Annotated[
        Path | None, option("A saved fit, or a homogeneous matrix, as the initial pose.", metavar="FILE")
    ] = None,
    outliers: Annotated[
        float | None,
        option("The fraction of target points that are outliers. Estimated by default.", metavar="FRACTION"),
    ] = None,
    width: Annotated[
        float, option("The kernel width (beta) of a non-rigid transform.", show_default=True)
    ] = 2.0,
    stiffness: Annotated[
        float, option("The regularization weight (lambda) of a non-rigid transform.", show_default=True)
    ] = 2.0,
    columns: Annotated[str | None, option("The coordinate columns of a table.", metavar="A,B")] = None,
    seed: Seed = 0,
    json: Json = False,
    separator: Separator = None,
    decimal: Decimal = None,
    header_row: HeaderRow = None,
    encoding: Encoding = None,
) -> None:
    """Align one point set with another, from any initial pose.

    \b
    Examples:
      mixtura register scan.ply reference.ply -o moved.ply --save pose.json --plot check.png
      mixtura register a.csv b.csv --transform nonrigid -o moved.csv --matches pairs.csv
    """
    from mixtura.cli import registering
    from mixtura.tables.table import ReadOptions

    features = {"source_features": source_features, "target_features": target_features}
    registering.run(
        (source, target),
        columns=columns,
        read_options=ReadOptions(
            separator=separator, decimal=decimal, header_row=header_row, encoding=encoding
        ),
        argument_paths=features | {"landmarks": landmarks, "initial": initial},
        output_paths={"points": output, "fit": save, "matches": matches, "plot": plot},
        as_json=json,
        transform=transform,
        outliers="auto" if outliers is None else outliers,
        width=width,
        stiffness=stiffness,
        random_state=seed,
    )
