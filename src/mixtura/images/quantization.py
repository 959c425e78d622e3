"""Color quantization: reducing an image to a small palette."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from mixtura.arrays import Array, Random
from mixtura.backends import InMemory
from mixtura.backends.threads import limit_blas_threads
from mixtura.files import Location
from mixtura.images.color_spaces import ColorSpace, check_space
from mixtura.images.dithering import dither_labels, match_colors
from mixtura.images.histogram import Histogram
from mixtura.images.image_data import ImageData, SampleFormat, convert_array, restore_layout
from mixtura.images.metadata import Metadata
from mixtura.images.palettes import find_nearest_centers, fit_palette
from mixtura.images.profiles import convert_encoding
from mixtura.images.reading import ImageInput, load_image
from mixtura.images.rendering import (
    LevelError,
    compute_png_levels,
    expand_to_rgba,
    merges_colors,
    render_preview,
    scale_levels,
)
from mixtura.images.writing import (
    attach_metadata,
    build_indexed_image,
    check_output_format,
    encode_png,
    is_tiff_path,
    write_bytes,
)

type PaletteInput = Quantized | Location | Image.Image | ArrayLike

MAX_COLORS = 256  # the limit of an indexed PNG
BITS_PER_COLOR = 24
_MSE_BLOCK_SIZE = 2**16  # colors

# The layout of a contact sheet. Lengths are in pixels.
_MAX_SHEET_COLUMNS = 4
_MIN_PANEL_WIDTH = 240
_MAX_PANEL_WIDTH = 640
_MAX_PANEL_HEIGHT = 1280
_HORIZONTAL_MARGIN = 10
_BOTTOM_MARGIN = 8
_CAPTION_HEIGHT = 26
_CAPTION_OFFSET = 5
_FONT_SIZE = 14


@dataclass(repr=False)
class Quantized:
    """A color-quantized image, as `quantize` returns it.

    Attributes
    ----------
    palette : ndarray of shape (n_colors, n_channels)
        The colors, in the dtype of the input. A fitted palette is sorted by decreasing pixel count. If any
        pixel is masked or fully transparent, one more entry represents those pixels.
    labels : ndarray of shape (height, width)
        The palette index of each pixel.
    mse : float
        The mean squared error per channel of the visible pixels, in the units of the input.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import images
    >>> result = images.quantize(np.uint8([[0, 2, 4, 200]]), 2)
    >>> result.palette.tolist()
    [[2], [200]]
    >>> result.labels.tolist()
    [[0, 0, 0, 1]]
    """

    palette: Array
    labels: Array
    mse: float
    _is_2d: bool
    _has_alpha: bool  # whether `palette` has an alpha channel; if not, its last entry is for `_mask`
    _space: ColorSpace
    _sample_format: SampleFormat
    _mask: Array | None
    _metadata: Metadata

    def __repr__(self) -> str:
        return f"Quantized({len(self.palette)} colors, MSE {self.mse:.4g}, PSNR {self.psnr:.2f} dB)"

    @property
    def image(self) -> Array:
        """The image in the palette's colors, with the shape and the mask of the input."""
        return restore_layout(self.palette.take(self.labels, axis=0), self._is_2d, self._mask)

    @property
    def psnr(self) -> float:
        """The peak signal-to-noise ratio, in decibels."""
        return 10 * math.log10(self._space.peak**2 / self.mse) if self.mse else math.inf

    @property
    def bits(self) -> int:
        """Bishop's code length in bits for K colors and N pixels: 24 K + N ⌈log2 K⌉."""
        return BITS_PER_COLOR * len(self.palette) + self.labels.size * (len(self.palette) - 1).bit_length()

    @cached_property
    def file_size(self) -> int:
        """The size in bytes of the PNG file that `save` writes."""
        return len(self._encode())

    def to_pillow(self) -> Image.Image:
        """Convert to a Pillow image that carries the color encoding and the resolution.

        The image is indexed, with 8 bits per channel. Opaque gray that needs more has the mode I;16, I or F.

        Returns
        -------
        image : PIL.Image.Image
            The quantized image.

        Raises
        ------
        ValueError
            If no mode of Pillow keeps the colors distinct.
        """
        try:
            levels = self._compute_png_levels()
        except LevelError:
            return attach_metadata(self._build_32_bit_image(), self._metadata)
        if levels.dtype == np.uint16 and levels.shape[1] == 1:
            return attach_metadata(Image.fromarray(levels[self.labels, 0]), self._metadata)
        rounded = scale_levels(levels, np.iinfo(levels.dtype).max, np.uint8)
        if merges_colors(levels, rounded):
            raise LevelError(
                "Pillow has 8 bits for color and alpha, which merges distinct 16-bit colors of this palette. "
                "Use save() or the attribute image."
            )
        image = build_indexed_image(self.labels, expand_to_rgba(rounded, self._space.has_alpha))
        return attach_metadata(image, self._metadata)

    def save(self, path: Location | BinaryIO) -> int:
        """Write a PNG, or a TIFF if `path` ends in .tif or .tiff.

        The PNG is indexed unless the palette needs 16 bits.

        Parameters
        ----------
        path : path-like or binary file object
            The destination. A file object receives a PNG.

        Returns
        -------
        file_size : int
            The number of bytes written.

        Raises
        ------
        ValueError
            If the suffix names another format, or a PNG cannot store the levels.
        """
        check_output_format(path, allow_tiff=True)
        return write_bytes(self._encode(as_tiff=is_tiff_path(path)), path)

    def _encode(self, *, as_tiff: bool = False) -> bytes:
        if as_tiff:
            from mixtura.images.tiff import encode_tiff

            return encode_tiff(
                ImageData(
                    self.palette.take(self.labels, axis=0),
                    is_2d=self._is_2d,
                    has_alpha=self._has_alpha,
                    sample_format=self._sample_format,
                    mask=self._mask,
                    metadata=self._metadata,
                )
            )
        levels = self._compute_png_levels()
        if levels.dtype == np.uint16:
            return encode_png(levels.take(self.labels, axis=0), self._metadata)
        image = build_indexed_image(self.labels, expand_to_rgba(levels, self._space.has_alpha))
        return encode_png(image, self._metadata)

    def _compute_png_levels(self) -> Array:
        palette = self._get_palette_with_alpha()
        if not self._space.has_alpha or self._sample_format.is_normalized:
            return compute_png_levels(palette, self._sample_format)
        levels = compute_png_levels(palette[:, :-1], self._sample_format)
        return np.column_stack([levels, scale_levels(palette[:, -1], self._space.peak, levels.dtype)])

    def _get_palette_with_alpha(self) -> Array:
        """Return `palette`, with an alpha channel added if it needs one for the masked pixels."""
        if self._mask is None or self._has_alpha:
            return self.palette
        alpha = np.full(len(self.palette), self._space.peak, self.palette.dtype)
        alpha[-1] = 0
        return np.column_stack([self.palette, alpha])

    def _build_32_bit_image(self) -> Image.Image:
        """Build an image of mode I or F with the exact levels. Masked pixels are NaN."""
        is_float = self.palette.dtype.kind == "f" or self._mask is not None
        for dtype in [np.float32] if is_float else [np.int32, np.float32]:
            with np.errstate(over="ignore"):
                levels = self.palette.astype(dtype)
            is_exact = np.array_equal(levels, self.palette)
            is_distinct = self.palette.dtype.kind == "f" and not merges_colors(self.palette, levels)
            if levels.shape[1] == 1 and np.isfinite(levels).all() and (is_exact or is_distinct):
                if self._mask is not None:
                    levels[-1] = np.nan
                return Image.fromarray(levels[self.labels, 0])
        raise LevelError(
            f"Pillow has no mode for {self.palette.shape[1]} channels of {self.palette.dtype} levels from "
            f"{self.palette.min():g} to {self.palette.max():g}. Save a .tif file, or use the attribute image."
        )

    def apply(self, image: ImageInput, *, dither: bool = False, n_jobs: int | None = None) -> Quantized:
        """Quantize another image with this palette.

        Parameters
        ----------
        image : path-like, PIL.Image.Image or array-like of shape (height, width[, n_channels])
            The image to quantize.
        dither : bool, default=False
            Whether to apply Floyd–Steinberg error diffusion.
        n_jobs : int, default=None
            The number of threads. None uses the environment's limit, and -1 all cores.

        Returns
        -------
        result : Quantized
            `image` in the colors of this palette.
        """
        return quantize(image, palette=self, space=self._space.name, dither=dither, n_jobs=n_jobs)


def quantize(
    image: ImageInput,
    n_colors: int | None = None,
    *,
    space: str = "rgb",
    dither: bool = False,
    palette: PaletteInput | None = None,
    random_state: int | Random | None = 0,
    n_jobs: int | None = None,
) -> Quantized:
    """Reduce `image` to `n_colors` colors, by weighted k-means on its color histogram.

    Parameters
    ----------
    image : path-like, PIL.Image.Image or array-like of shape (height, width[, n_channels])
        Gray or RGB, with or without alpha. The masked pixels of a masked array are treated as transparent.
    n_colors : int, default=None
        The palette size, from 1 to 256. An image with at most that many colors is returned unchanged.
        Exactly one of `n_colors` and `palette` is required.
    space : {"rgb", "oklab"}, default="rgb"
        The color space in which distances are measured. "rgb" minimizes the MSE, and "oklab" is perceptual.
    dither : bool, default=False
        Whether to apply Floyd–Steinberg error diffusion.
    palette : Quantized, path-like, PIL.Image.Image or array-like, default=None
        A fixed palette: an earlier result, an image of at most 256 colors, or an array of shape
        (n_colors, n_channels).
    random_state : int, RandomState instance or None, default=0
        The seed of the palette search.
    n_jobs : int, default=None
        The number of threads. None uses the environment's limit, and -1 all cores.

    Returns
    -------
    result : Quantized
        The palette, the index of each pixel and the quantization error.
    """
    if (n_colors is None) == (palette is None):
        raise ValueError("Exactly one of n_colors and palette must be specified.")
    if palette is None and not (isinstance(n_colors, Integral) and 1 <= int(n_colors) <= MAX_COLORS):
        raise ValueError(f"n_colors must be an integer from 1 to {MAX_COLORS}, but is {n_colors!r}.")
    source = load_image(image)
    _check_channels(source)
    entries = None
    if palette is not None:
        source, entries = _adapt_palette(source, palette)
    has_alpha = source.has_alpha
    source = source.convert_mask_to_alpha()
    histogram = Histogram(source.pixels)
    colors = histogram.colors
    is_visible = colors[:, -1] > 0 if source.has_alpha else np.ones(len(colors), bool)
    color_space = ColorSpace(
        check_space(space, source),
        source.peak,
        has_alpha=source.has_alpha,
        has_translucency=source.has_alpha and bool((colors[is_visible, -1] < source.peak).any()),
    )
    needs_transparent_entry = not is_visible.all()
    capacity = MAX_COLORS - 1 if needs_transparent_entry else MAX_COLORS
    if entries is None and len(colors) <= (n_colors or 0) and source.mask is None:
        entries = colors
        indices = np.arange(len(colors))
        needs_transparent_entry = False
    else:
        visible_colors = colors[is_visible] if needs_transparent_entry else colors
        indices = np.full(len(colors), -1)  # -1 selects the transparent entry, which is the last
        palette_size = min(n_colors or capacity, capacity)
        if entries is None and len(visible_colors) <= palette_size:
            entries = visible_colors
            indices[is_visible] = np.arange(len(entries))
        else:
            weights = histogram.counts[is_visible].astype(np.float64)
            data = InMemory(color_space.convert_to_points(visible_colors), weights, n_jobs)
            with limit_blas_threads():
                if entries is None:
                    rng = _make_rng(random_state)
                    entries = fit_palette(data, palette_size, space=color_space, dtype=colors.dtype, rng=rng)
                entries = entries[:capacity]
                if len(visible_colors):
                    indices[is_visible] = find_nearest_centers(data, color_space.convert_to_points(entries))
    if n_colors:
        pixel_counts = np.bincount(indices + 1, histogram.counts, len(entries) + 1)[1:]
        order = np.argsort(-pixel_counts, kind="stable")
        entries = entries[order]
        indices = np.append(np.argsort(order), -1)[indices]
    if needs_transparent_entry:
        entries = np.vstack([entries, np.zeros_like(colors[:1])])
    labels = histogram.map_to_pixels((indices % len(entries)).astype(np.uint8))
    visible_counts = np.where(is_visible, histogram.counts, 0)
    mse = _compute_mse(colors, entries, indices=indices, weights=visible_counts, space=color_space)
    if dither and mse:
        is_exact = histogram.map_to_pixels(match_colors(colors, entries.take(indices, axis=0)))
        labels = dither_labels(source, entries, labels=labels, is_exact=is_exact)
        pixels = source.pixels.reshape(labels.size, -1)
        pixel_weights = pixels[:, -1] > 0 if source.has_alpha else np.broadcast_to(True, labels.size)
        mse = _compute_mse(pixels, entries, indices=labels.ravel(), weights=pixel_weights, space=color_space)
    return Quantized(
        entries if has_alpha == source.has_alpha else entries[:, :-1].copy(),
        labels,
        mse,
        _is_2d=source.is_2d,
        _has_alpha=has_alpha,
        _space=color_space,
        _sample_format=source.sample_format,
        _mask=source.mask,
        _metadata=source.metadata,
    )


def _make_rng(random_state: int | Random | None) -> Random:
    """Seed a generator without `check_random_state`, whose import of scikit-learn is slow."""
    if hasattr(random_state, "randint"):
        return cast(Random, random_state)
    return np.random.RandomState(random_state)


def _check_channels(source: ImageData) -> None:
    if source.n_color_channels not in (1, 3):
        raise ValueError(
            f"image must be gray or RGB, but has {source.pixels.shape[2]} channels. Use segment."
        )
    if source.has_alpha and not source.sample_format.is_normalized and source.pixels[..., -1].min() < 0:
        raise ValueError(
            "The image's last channel is alpha, but has negative values. For bands, use segment."
        )


def _scale_palette(source: ImageData, palette: PaletteInput) -> tuple[ImageData, Array]:
    """Return `source` in the color encoding of `palette`, and the palette's colors on the image's scale."""
    if isinstance(palette, str | os.PathLike | Image.Image):
        palette_image = load_image(palette)
        if (color_count := len(Histogram(palette_image.pixels).counts)) > MAX_COLORS:
            raise ValueError(
                f"The palette image has {color_count:,} colors, and the limit is {MAX_COLORS}. Quantize it."
            )
        palette = quantize(palette_image, MAX_COLORS)
    if isinstance(palette, Quantized):
        reference = palette._sample_format
        scale = source.sample_format.get_peak_for(reference.peak, reference.is_normalized) / reference.peak
        colors = palette._get_palette_with_alpha().astype(np.float64)
        bands = slice(-1 if palette._space.has_alpha else None)
        colors[:, bands] *= scale
        if palette._space.has_alpha:
            colors[:, -1] = colors[:, -1] / reference.peak * source.peak
        if colors.shape[1] > 2:
            source = _expand_gray(source)
        return convert_encoding(source, palette._metadata), colors
    colors = np.asarray(palette)
    if source.sample_format.is_normalized and colors.size:
        if source.pixels.dtype.kind == "u" and colors.dtype.kind == "f" and colors.max() <= 1:
            return source, colors * source.peak  # floats run from 0 to 1
        if source.pixels.dtype.kind == "f" and colors.dtype.kind in "iu" and colors.max() > 2:
            return source, colors / (255 if colors.max() < 256 else 65535)
    return source, colors.astype(np.float64)


def _expand_gray(source: ImageData) -> ImageData:
    """Convert a gray image to RGB."""
    if source.n_color_channels != 1:
        return source
    channels = [0, 0, *range(source.pixels.shape[2])]
    return source._replace(pixels=source.pixels.take(channels, axis=2), is_2d=False)


def _adapt_palette(source: ImageData, palette: PaletteInput) -> tuple[ImageData, Array]:
    """Return `source` and the visible colors of `palette`, with equal channels, type and color encoding."""
    source, colors = _scale_palette(source, palette)
    peak = source.peak
    colors = colors[:, None] if colors.ndim == 1 else colors
    if colors.ndim != 2 or not 0 < len(colors) <= MAX_COLORS or not 0 < colors.shape[1] <= 4:
        raise ValueError(
            f"palette must have 1 to {MAX_COLORS} rows and 1 to 4 channels, but has shape {colors.shape}."
        )
    if not np.isfinite(colors).all():
        raise ValueError("palette contains NaN or infinity.")
    if source.pixels.dtype.kind != "f":
        colors = np.rint(colors)
        limits = np.iinfo(source.pixels.dtype)
        if source.sample_format.is_normalized:
            if colors.min() < 0 or colors.max() > peak:
                raise ValueError(f"palette values must be from 0 to {peak:g}, the range of the image.")
        elif colors.min() < limits.min or colors.max() > limits.max:
            source = source._replace(pixels=source.pixels.astype(np.int64))
    opacity = colors[:, -1] if colors.shape[1] % 2 == 0 else np.full(len(colors), peak)
    if colors.shape[1] > 2:
        source = _expand_gray(source)
    colors = np.broadcast_to(
        colors[:, : 3 if colors.shape[1] > 2 else 1], (len(colors), source.n_color_channels)
    )
    is_usable = opacity > 0 if source.has_alpha or not (opacity == peak).any() else opacity == peak
    if not is_usable.any():
        raise ValueError("Every color of palette is fully transparent.")
    if source.has_alpha and (opacity[is_usable] == peak).all():  # a pixel can only be opaque or transparent
        alpha = np.where(source.pixels[..., -1:] > peak / 2, peak, 0).astype(source.pixels.dtype)
        source = source._replace(pixels=np.dstack([source.pixels[..., :-1], alpha]))
    if source.has_alpha:
        colors = np.column_stack([colors, opacity])
    elif source.mask is not None:
        colors = np.column_stack([colors, np.full(len(colors), peak)])
    return source, colors[is_usable].astype(source.pixels.dtype)


def _compute_mse(
    colors: Array, palette: Array, *, indices: Array, weights: Array, space: ColorSpace
) -> float:
    """Return the weighted mean squared error per channel between `colors` and `palette[indices]`.

    If `space.has_translucency`, colors are premultiplied by alpha, which also counts as a channel.
    """

    def premultiply_alpha(values: Array) -> Array:
        if not space.has_translucency:
            return space.drop_alpha(values).astype(np.float64)
        return np.hstack([values[:, :-1] * (values[:, -1:] / space.peak), values[:, -1:]])

    entries = premultiply_alpha(palette)
    squared_error = 0.0
    for start in range(0, len(colors), _MSE_BLOCK_SIZE):
        block = slice(start, start + _MSE_BLOCK_SIZE)
        errors = premultiply_alpha(colors[block]) - entries.take(indices[block], axis=0)
        squared_error += float((weights[block] @ (errors * errors)).sum())
    return squared_error / max(int(weights.sum()), 1) / entries.shape[1]


def get_png_size(result: Quantized) -> int | None:
    """Return `result.file_size`, or None if a PNG cannot store the levels."""
    try:
        return result.file_size
    except LevelError:
        return None


def _format_caption(result: Quantized) -> str:
    caption = f"K = {len(result.palette)}, {result.psnr:.1f} dB"
    file_size = get_png_size(result)
    return caption if file_size is None else f"{caption}, {file_size:,} bytes"


def _render_panel(result: Quantized, source: ImageData) -> Image.Image:
    """Render `result` as 8-bit RGBA, on the scale and in the color encoding of `source`."""
    sample_format = result._sample_format if result._sample_format.is_normalized else source.sample_format
    entries = render_preview(result._get_palette_with_alpha(), sample_format, result._space.has_alpha)
    palette = convert_array(entries[None])._replace(metadata=result._metadata)
    palette = convert_encoding(palette, source.metadata)
    return build_indexed_image(result.labels, palette.pixels[0]).convert("RGBA")


def sheet(image: ImageInput, results: Sequence[Quantized]) -> Image.Image:
    """Render a contact sheet of `results` and the original image, with a caption on each panel.

    Parameters
    ----------
    image : path-like, PIL.Image.Image or array-like of shape (height, width[, n_channels])
        The original image, which is the last panel.
    results : sequence of Quantized
        The quantized versions of `image`.

    Returns
    -------
    contact_sheet : PIL.Image.Image
        An 8-bit RGB image with up to four panels per row.
    """
    source = load_image(image).convert_mask_to_alpha()
    height, width = source.pixels.shape[:2]
    zoom = min(max(1.0, _MIN_PANEL_WIDTH // width), _MAX_PANEL_WIDTH / width, _MAX_PANEL_HEIGHT / height)
    resampling = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
    panel_width = max(round(width * zoom), 1)
    panel_height = max(round(height * zoom), 1)
    cell_width = max(panel_width, _MIN_PANEL_WIDTH) + _HORIZONTAL_MARGIN
    cell_height = _CAPTION_HEIGHT + panel_height + _BOTTOM_MARGIN
    captions = [*map(_format_caption, results), "Original"]
    n_columns = min(len(captions), _MAX_SHEET_COLUMNS)
    n_rows = math.ceil(len(captions) / n_columns)
    canvas = Image.new("RGB", (n_columns * cell_width + _HORIZONTAL_MARGIN, n_rows * cell_height), "white")
    font = ImageFont.load_default(_FONT_SIZE)
    for index, caption in enumerate(captions):
        if index < len(results):
            panel = _render_panel(results[index], source)
        else:
            panel = Image.fromarray(render_preview(source.pixels, source.sample_format, source.has_alpha))
        panel = panel.resize((panel_width, panel_height), resampling)
        left = _HORIZONTAL_MARGIN + index % n_columns * cell_width
        top = index // n_columns * cell_height
        canvas.paste(panel, (left, top + _CAPTION_HEIGHT), panel)
        ImageDraw.Draw(canvas).text((left, top + _CAPTION_OFFSET), caption, fill="black", font=font)
    return attach_metadata(canvas, source.metadata)
