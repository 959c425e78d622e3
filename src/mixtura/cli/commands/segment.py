"""The options of `mixtura segment`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from mixtura.cli.commands.options import (
    ColorSpaceName,
    ColorSpaceOption,
    ImagePath,
    Json,
    Seed,
    option,
)


class ModelName(StrEnum):
    KMEANS = "kmeans"
    GAUSSIAN = "gaussian"


def run_command(
    image: ImagePath,
    output: Annotated[
        Path, option("The image in mean colors, as PNG or TIFF.", "-o", "--output", metavar="OUT.png")
    ],
    k: Annotated[int | None, option("The number of segments.", "-k", "--segments", metavar="N")] = None,
    model: Annotated[ModelName, option("The clustering model.", show_default=True)] = ModelName.KMEANS,
    spatial: Annotated[float, option("The weight of position relative to color.", metavar="W")] = 0.0,
    space: ColorSpaceOption = ColorSpaceName.RGB,
    labels: Annotated[
        Path | None, option("Write each pixel's segment; 255 is transparent or nodata.", metavar="OUT.png")
    ] = None,
    masks: Annotated[Path | None, option("Write each segment's probability.", metavar="OUT.npy")] = None,
    overlay: Annotated[
        Path | None, option("Write the image with segment boundaries.", metavar="OUT.png")
    ] = None,
    save: Annotated[Path | None, option("Save the model.", metavar="MODEL")] = None,
    apply: Annotated[Path | None, option("Use a saved model instead of fitting.", metavar="MODEL")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Segment an image by color and position.

    \b
    Examples:
      mixtura segment photo.jpg -k 4 -o segments.png --overlay edges.png --save photo.model
      mixtura segment other.jpg --apply photo.model -o alike.png
    """
    from mixtura.cli.segmenting import OutputPaths, run_segment

    output_paths = OutputPaths(image=output, labels=labels, overlay=overlay, masks=masks, model=save)
    run_segment(
        image,
        n_segments=k,
        model_path=apply,
        output_paths=output_paths,
        model_name=model,
        spatial=spatial,
        space=space,
        seed=seed,
        as_json=json,
    )
