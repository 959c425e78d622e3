"""The implementation of `mixtura segment`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

import mixtura
from mixtura.cli.image_warnings import report_image_warnings
from mixtura.files import check_outputs, written
from mixtura.images.segmentation import (
    Segmentation,
    Segmenter,
    encode_labels,
    encode_mean_colors,
    encode_overlay,
    segment,
)
from mixtura.images.writing import check_output_format, is_tiff_path
from mixtura.reporting import text


class OutputPaths(NamedTuple):
    """The files to write. None omits an output."""

    image: Path
    labels: Path | None
    overlay: Path | None
    masks: Path | None
    model: Path | None


def _load_segmenter(path: Path) -> Segmenter:
    model = mixtura.load(path)
    if not isinstance(model, Segmenter):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a model that `segment --save` wrote.")
    return model


def _write_outputs(result: Segmentation, paths: OutputPaths) -> None:
    with ExitStack() as stack:  # an error in one writer discards all outputs

        def open_output(path: Path) -> BinaryIO:
            return stack.enter_context(written(path))

        open_output(paths.image).write(encode_mean_colors(result, as_tiff=is_tiff_path(paths.image)))
        if paths.labels:
            open_output(paths.labels).write(encode_labels(result))
        if paths.overlay:
            open_output(paths.overlay).write(encode_overlay(result))
        if paths.masks:
            np.save(open_output(paths.masks), result.masks)
        if paths.model:
            result.model.save(open_output(paths.model))


def _format_summary(result: Segmentation) -> str:
    fractions = result.sizes / max(result.sizes.sum(), 1)
    table_rows = [
        [index, ", ".join(map("{:g}".format, color)), f"{fractions[index]:.1%}"]
        for index, color in enumerate(result.colors.tolist())
    ]
    return text.table([["segment", "mean color", "fraction of pixels"], *table_rows], 2)


@report_image_warnings()
def run_segment(
    image_path: Path,
    *,
    n_segments: int | None,
    model_path: Path | None,
    output_paths: OutputPaths,
    model_name: str,
    spatial: float,
    space: str,
    seed: int,
    as_json: bool,
) -> None:
    """Fit `n_segments` segments or apply the model at `model_path`, and print their sizes and colors."""
    if (n_segments is None) == (model_path is None):
        raise ValueError("Specify exactly one of -k and --apply.")
    check_outputs(output_paths, [image_path, model_path])
    check_output_format(output_paths.image, allow_tiff=True)
    check_output_format(output_paths.labels)
    check_output_format(output_paths.overlay)
    if output_paths.masks and output_paths.masks.suffix.lower() != ".npy":
        raise ValueError(f"Cannot write {output_paths.masks}: --masks requires the suffix .npy.")
    if model_path is None:
        result = segment(
            image_path, n_segments or 0, model=model_name, spatial=spatial, space=space, random_state=seed
        )
    else:
        result = _load_segmenter(model_path).apply(image_path)
    _write_outputs(result, output_paths)
    if as_json:
        sizes = result.sizes.tolist()
        print(json.dumps({"n_segments": len(sizes), "sizes": sizes, "colors": result.colors.tolist()}))
    else:
        print(_format_summary(result))
