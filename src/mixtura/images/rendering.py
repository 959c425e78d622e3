"""Mapping samples to the 8-bit and 16-bit levels of PNG files and previews."""

import warnings

import numpy as np

from mixtura.arrays import Array
from mixtura.images.image_data import UNIT_RANGE_TOLERANCE, ImageWarning, SampleFormat


class LevelError(ValueError):
    """The levels of an image cannot be represented in the output format."""


def scale_levels(samples: Array, peak: float, dtype: type[np.unsignedinteger] | np.dtype) -> Array:
    """Round `samples` from 0 to `peak` to the full range of `dtype`."""
    white = np.iinfo(dtype).max
    if samples.dtype == dtype and peak == white:
        return samples
    return np.rint(samples * (white / peak)).clip(0, white).astype(dtype)


def merges_colors(colors: Array, levels: Array, tolerance: float = 0.0) -> bool:
    """Return whether two `colors` that differ by more than `tolerance` have equal `levels`."""
    first, second = np.nonzero((levels[:, None] == levels).all(axis=2))
    return bool((np.abs(colors[first].astype(np.float64) - colors[second]) > tolerance).any())


def compute_png_levels(
    colors: Array, sample_format: SampleFormat, *, tolerance: float = 0.0, alpha: Array | None = None
) -> Array:
    """Convert `colors` (n_colors, channels) to uint8, or to uint16 if 8 bits lose information.

    Colors within `tolerance` of each other may merge. `alpha` has the opacity of each pixel, which also
    counts toward the bit depth. Raises LevelError if a PNG cannot store the colors.
    """
    peak = sample_format.peak
    low = float(colors.min())
    high = float(colors.max())
    candidates = []
    if sample_format.is_normalized:
        if low >= -UNIT_RANGE_TOLERANCE * peak and high <= (1 + UNIT_RANGE_TOLERANCE) * peak:
            arrays = [colors] if alpha is None else [colors, alpha]
            if not sample_format.prefers_16_bits or all(_fits_8_bits(array, peak) for array in arrays):
                candidates.append(scale_levels(colors, peak, np.uint8))
            candidates.append(scale_levels(colors, peak, np.uint16))
    elif sample_format.is_integral and low >= 0 and high <= 65535:
        candidates.append(np.rint(colors).astype(np.uint8 if max(peak, high) <= 255 else np.uint16))
    if not candidates:
        raise LevelError(
            f"A PNG cannot store {colors.dtype} levels from {low:g} to {high:g}: it takes integers from 0 to "
            "65535, or floats from 0 to 1. Write a .tif file, or rescale the image."
        )
    for levels in candidates:
        if not merges_colors(colors, levels, tolerance):
            return levels
    raise LevelError(
        f"A PNG cannot store these {colors.dtype} levels: rounding to integer samples merges distinct "
        "colors. Write a .tif file."
    )


def _fits_8_bits(samples: Array, peak: float) -> bool:
    return not (scale_levels(samples, peak, np.uint16) % 257).any()


def expand_to_rgba(levels: Array, has_alpha: bool) -> Array:
    """Convert uint8 `levels` (..., channels) to RGBA: one or two bands as gray, or the first three as RGB."""
    n_bands = levels.shape[-1] - 1 if has_alpha else levels.shape[-1]
    result = np.full((*levels.shape[:-1], 4), 255, np.uint8)
    for channel in range(3):
        result[..., channel] = levels[..., channel if n_bands >= 3 else 0]
    if has_alpha:
        result[..., 3] = levels[..., -1]
    return result


def render_preview(samples: Array, sample_format: SampleFormat, has_alpha: bool) -> Array:
    """Convert `samples` (..., channels) to 8-bit RGBA for display.

    If they do not define black and white, their range is mapped to 0 to 255, with a warning.
    """
    levels = scale_levels(samples, sample_format.peak, np.uint8)
    low = sample_format.low
    high = sample_format.high
    if not sample_format.is_normalized and not sample_format.is_8_bit:
        warnings.warn(
            f"The preview shows the level {low:g} as black and {high:g} as white.", ImageWarning, stacklevel=1
        )
        bands = slice(-1 if has_alpha else None)
        levels = levels.copy()
        levels[..., bands] = scale_levels(
            samples[..., bands].astype(np.float64) - low, high - low or 1.0, np.uint8
        )
    return expand_to_rgba(levels, has_alpha)
