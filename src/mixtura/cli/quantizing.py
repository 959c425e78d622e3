"""The implementation of `mixtura quantize`."""

import json
import math
import re
from functools import partial
from pathlib import Path

from mixtura.cli.image_warnings import report_image_warnings
from mixtura.files import check_outputs
from mixtura.images.quantization import BITS_PER_COLOR, MAX_COLORS, Quantized, get_png_size, quantize, sheet
from mixtura.images.reading import load_image
from mixtura.images.writing import check_output_format, encode_png, is_tiff_path, write_bytes
from mixtura.reporting import text
from mixtura.terminal import escape_controls

_MAX_PANELS = 16


def _parse_palette_sizes(k: str) -> list[int]:
    tokens = re.split(r"[,\s]+", k.strip(" ,"))
    are_valid = all(token.isdecimal() and 1 <= int(token) <= MAX_COLORS for token in tokens)
    if len(tokens) > _MAX_PANELS or not are_valid:
        raise ValueError(
            f"-k must be an integer from 1 to {MAX_COLORS}, or a list of up to {_MAX_PANELS} such as 2,3,10, "
            f"but is {k!r}."
        )
    return list(map(int, tokens))


def _build_json_record(result: Quantized, file_size: int | None) -> dict[str, object]:
    return {
        "n_colors": len(result.palette),
        "mse": result.mse,
        "psnr": result.psnr if math.isfinite(result.psnr) else None,
        "file_size": file_size,
        "bits": result.bits,
        "palette": result.palette.tolist(),
    }


def _format_table_row(result: Quantized, file_size: int | None) -> list[str]:
    return [
        str(len(result.palette)),
        f"{result.mse:.2f}",
        f"{result.psnr:.2f}",
        "n/a" if file_size is None else f"{file_size:,}",
        f"{result.bits:,}",
        f"{result.bits / (BITS_PER_COLOR * result.labels.size):.1%}",
    ]


@report_image_warnings()
def run_quantize(
    image_path: Path,
    *,
    k: str | None,
    palette_path: Path | None,
    output_path: Path,
    space: str,
    dither: bool,
    seed: int,
    as_json: bool,
) -> None:
    """Write the quantized image, or a contact sheet if `k` is a list, and print the errors and sizes."""
    if (k is None) == (palette_path is None):
        raise ValueError("Specify exactly one of -k and --palette.")
    palette_sizes = [None] if k is None else _parse_palette_sizes(k)
    check_outputs([output_path], [image_path, palette_path])
    check_output_format(output_path, allow_tiff=len(palette_sizes) == 1)
    source = load_image(image_path)
    quantize_source = partial(quantize, source, palette=palette_path, space=space, dither=dither)
    results = [quantize_source(n_colors, random_state=seed) for n_colors in palette_sizes]
    if len(results) == 1:
        file_sizes: list[int | None] = [results[0].save(output_path)]
    else:
        file_sizes = [get_png_size(result) for result in results]
        write_bytes(encode_png(sheet(source, results), source.metadata), output_path)
    height, width = source.pixels.shape[:2]
    if as_json:
        records = list(map(_build_json_record, results, file_sizes, strict=True))
        content = records[0] if len(records) == 1 else {"results": records}
        print(json.dumps({"width": width, "height": height, **content}))
        return
    size_heading = "TIFF bytes" if is_tiff_path(output_path) else "PNG bytes"
    header = ["colors", "MSE", "PSNR (dB)", size_heading, "textbook bits", "fraction of 24 N"]
    print(escape_controls(f"{image_path}: {width} × {height} pixels, {image_path.stat().st_size:,} bytes"))
    print(f"\n{text.table([header, *map(_format_table_row, results, file_sizes, strict=True)], 0)}")
