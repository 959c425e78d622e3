"""Floyd–Steinberg error diffusion."""

import numpy as np
from PIL import Image

from mixtura.arrays import Array
from mixtura.images.image_data import ImageData
from mixtura.images.rendering import expand_to_rgba
from mixtura.images.writing import build_indexed_image


def match_colors(colors: Array, entries: Array) -> Array:
    """Return whether each row of `colors` equals that of `entries`, up to the rounding of floats."""
    if colors.dtype.kind == "f":
        return np.isclose(colors, entries, rtol=2 * np.finfo(colors.dtype).eps, atol=0).all(axis=1)
    return (colors == entries).all(axis=1)


def dither_labels(source: ImageData, palette: Array, labels: Array, is_exact: Array) -> Array:
    """Dither the opaque pixels of `source` among the opaque entries of `palette`.

    The other pixels keep their `labels`, as do those for which `is_exact` says that they equal their entry.
    """
    indices = np.arange(len(palette)).astype(np.uint8)
    is_opaque = np.ones(labels.shape, bool)
    if source.has_alpha:
        indices = indices[palette[:, -1] >= source.peak]
        is_opaque = source.pixels[..., -1] >= source.peak
    if not len(indices):
        return labels
    is_fixed = is_exact | ~is_opaque
    pixels = source.pixels[..., : source.n_color_channels]
    entries = palette[indices, : source.n_color_channels]
    if pixels.dtype == np.uint8:
        dithered = _diffuse_with_pillow(pixels, entries, is_opaque)
    else:
        dithered = _diffuse_at_full_precision(pixels, entries, is_fixed)
    return np.where(is_fixed, labels, indices[dithered])


def _diffuse_with_pillow(pixels: Array, entries: Array, is_opaque: Array) -> Array:
    rgba_entries = expand_to_rgba(entries, has_alpha=False)
    rgba_pixels = expand_to_rgba(pixels, has_alpha=False)
    rgba_pixels[~is_opaque] = rgba_entries[0]  # which leaves no error to diffuse
    palette_image = build_indexed_image(np.zeros((1, 1)), rgba_entries)
    image = Image.fromarray(rgba_pixels).convert("RGB")
    return np.asarray(image.quantize(palette=palette_image, dither=Image.Dither.FLOYDSTEINBERG))


def _diffuse_at_full_precision(pixels: Array, entries: Array, is_fixed: Array) -> Array:
    """Process one wavefront, column + 2 × row, at a time: its pixels depend only on the previous three."""
    height, width, n_channels = pixels.shape
    origin = entries.mean(axis=0, dtype=np.float64)
    centers = entries - origin
    half_norms = 0.5 * (centers**2).sum(axis=1)
    lower_bounds = centers.min(axis=0)
    upper_bounds = centers.max(axis=0)
    errors = np.zeros((3, height + 1, n_channels))  # a ring buffer of wavefronts, indexed by row + 1
    labels = np.empty((height, width), np.uint8)
    for step in range(width + 2 * (height - 1)):
        start = max(0, (step - width + 2) // 2)
        stop = min(height, step // 2 + 1)
        rows = np.arange(start, stop)
        columns = step - 2 * rows
        current = slice(start + 1, stop + 1)
        above = slice(start, stop)
        diffused = (
            7 * errors[(step - 1) % 3, current]
            + 3 * errors[(step - 1) % 3, above]
            + 5 * errors[(step - 2) % 3, above]
            + errors[step % 3, above]
        )
        # Clipping bounds the error of colors outside the range of the palette.
        targets = (pixels[rows, columns] - origin + diffused / 16).clip(lower_bounds, upper_bounds)
        nearest = (half_norms - targets @ centers.T).argmin(axis=1)
        labels[rows, columns] = nearest
        errors[step % 3] = 0
        errors[step % 3, current] = np.where(is_fixed[rows, columns, None], 0, targets - centers[nearest])
    return labels
