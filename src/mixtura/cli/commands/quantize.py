"""The options of `mixtura quantize`."""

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


def run_command(
    image: ImagePath,
    output: Annotated[Path, option("The PNG or TIFF file to write.", "-o", "--output", metavar="OUT.png")],
    k: Annotated[
        str | None,
        option(
            "The number of colors, up to 256. A list writes a contact sheet.",
            "-k",
            "--colors",
            metavar="N[,N]",
        ),
    ] = None,
    palette: Annotated[Path | None, option("Use the colors of this image.", metavar="IMAGE")] = None,
    space: ColorSpaceOption = ColorSpaceName.RGB,
    dither: Annotated[bool, option("Diffuse the error, which reduces banding.", "--dither")] = False,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Compress an image by color quantization.

    \b
    Examples:
      mixtura quantize photo.jpg -k 64 -o small.png
      mixtura quantize photo.jpg -k 2,3,10 -o sheet.png
      mixtura quantize other.jpg --palette small.png -o alike.png
    """
    from mixtura.cli.quantizing import run_quantize

    run_quantize(
        image,
        k=k,
        palette_path=palette,
        output_path=output,
        space=space,
        dither=dither,
        seed=seed,
        as_json=json,
    )
