"""An image as an array of samples, with their scale, the nodata mask and the metadata."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixtura.arrays import MAX_EXACT_INTEGER, Array
from mixtura.images.metadata import Metadata

MAX_PIXELS = 100_000_000
UNIT_RANGE_TOLERANCE = 0.5 / 255  # a float this far outside [0, 1] still rounds to an 8-bit level


class ImageWarning(UserWarning):
    """Part of an image is omitted, or a preview does not have the image's levels."""


class SampleFormat(NamedTuple):
    """The scale of an image's samples.

    Attributes
    ----------
    peak : float
        The value of white if `is_normalized`; otherwise only a divisor for computing distances and the PSNR.
    is_normalized : bool
        Whether black and white are defined: by an unsigned type of up to 16 bits, or by floats in [0, 1].
    is_integral : bool
        Whether all samples are integers.
    low, high : float
        Bounds of the valid samples.
    prefers_16_bits : bool
        Whether rounding to 8 bits counts as a loss even if the colors stay distinct.
    """

    peak: float
    is_normalized: bool
    is_integral: bool
    low: float
    high: float
    prefers_16_bits: bool

    @classmethod
    def from_peak(cls, peak: int) -> SampleFormat:
        """Describe unsigned integers from 0 (black) to `peak` (white)."""
        return cls(
            float(peak), is_normalized=True, is_integral=True, low=0, high=peak, prefers_16_bits=peak > 255
        )

    @property
    def is_8_bit(self) -> bool:
        """Whether all samples are integers from 0 to 255, in any type."""
        return self.is_integral and self.low >= 0 and self.peak == 255

    def get_peak_for(self, reference_peak: float, reference_is_normalized: bool) -> float:
        """Return the value of this image that corresponds to `reference_peak` in a model or a palette.

        Samples are rescaled only if both sides define white, as floats that overshoot [0, 1] slightly do too.
        Otherwise they are taken to have the same unit.
        """
        if (self.is_normalized or self.peak == 1) and (reference_is_normalized or reference_peak == 1):
            return self.peak
        if reference_peak == 1 and self.is_integral and self.high > 2:
            raise ValueError(
                f"The palette or model is for floats from 0 to 1, but the image has integer levels up to "
                f"{self.high:g} in a type that does not define white. Convert it to uint8 or uint16."
            )
        return reference_peak


class ImageData(NamedTuple):
    """The pixels of an image in display orientation."""

    pixels: Array  # (height, width, channels), in C order, and 0 where masked
    is_2d: bool  # whether the input had no channel axis
    has_alpha: bool  # whether the last channel is opacity
    sample_format: SampleFormat
    mask: Array | None = None  # (height, width), True for nodata; None if no pixel is masked
    metadata: Metadata = Metadata()

    @property
    def peak(self) -> float:
        return self.sample_format.peak

    @property
    def n_color_channels(self) -> int:
        return self.pixels.shape[2] - 1 if self.has_alpha else self.pixels.shape[2]

    def compute_visibility(self) -> Array | None:
        """Return True for each pixel that is neither masked nor transparent, or None if none can be."""
        if self.has_alpha:
            return self.pixels[..., -1] > 0
        return None if self.mask is None else ~self.mask

    def convert_mask_to_alpha(self) -> ImageData:
        """Return an image in which the masked pixels are transparent."""
        if self.mask is None or self.has_alpha:
            return self
        alpha = np.where(self.mask, 0, self.peak).astype(self.pixels.dtype)
        return self._replace(pixels=np.dstack([self.pixels, alpha]), has_alpha=True)


def restore_layout(pixels: Array, is_2d: bool, mask: Array | None) -> Array:
    """Give `pixels` (height, width, channels) the axes and the mask of the input."""
    if mask is not None:
        pixels = np.ma.masked_array(pixels, mask[..., None].repeat(pixels.shape[2], axis=2))
    return pixels[..., 0] if is_2d else pixels


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{name} has {width:,} × {height:,} pixels, and the limit is {MAX_PIXELS:,}.")


def convert_array(image: ArrayLike, alpha: bool | None = None, *, is_from_file: bool = False) -> ImageData:
    """Validate an array or a masked array. A pixel is masked if any of its channels is.

    By default, the last of two or four channels is alpha. Unless `is_from_file`, wide or signed integers
    are narrowed to uint8 or uint16 where they fit.
    """
    array = np.asarray(image)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(
            "image must be a numeric array of shape (height, width) or (height, width, channels), but is "
            f"{array.dtype} of shape {array.shape}."
        )
    check_size(array.shape[1], array.shape[0], "The image")
    pixels = np.ascontiguousarray(np.atleast_3d(array), array.dtype.newbyteorder("="))
    if pixels.dtype == np.float16:
        pixels = pixels.astype(np.float32)
    elif pixels.dtype == bool:
        pixels = np.where(pixels, np.uint8(255), np.uint8(0))
    mask = None
    if np.ma.is_masked(image):
        mask = np.atleast_3d(np.ma.getmaskarray(image)).any(axis=2)
        pixels = np.where(mask[..., None], pixels.dtype.type(0), pixels)
    has_alpha = pixels.shape[2] in (2, 4) if alpha is None else alpha
    if pixels.dtype in (np.uint8, np.uint16):
        sample_format = SampleFormat.from_peak(np.iinfo(pixels.dtype).max)
    else:
        sample_format = _measure_samples(pixels, mask, has_alpha=has_alpha, is_from_file=is_from_file)
        fits_16_bits = sample_format.low >= 0 and sample_format.high < 2**16
        if pixels.dtype.kind != "f" and fits_16_bits and not is_from_file:
            if pixels.itemsize == 8 and sample_format.high <= 255:  # 8-bit levels in NumPy's default type
                sample_format = SampleFormat.from_peak(255)
            pixels = pixels.astype(np.min_scalar_type(int(sample_format.peak)))
    return ImageData(
        pixels, is_2d=array.ndim == 2, has_alpha=has_alpha, sample_format=sample_format, mask=mask
    )


def _measure_samples(pixels: Array, mask: Array | None, has_alpha: bool, is_from_file: bool) -> SampleFormat:
    """Determine the format of floats, or of integers whose type does not define white."""
    samples = pixels if mask is None or mask.all() else pixels[~mask]
    low = float(samples.min())
    high = float(samples.max())
    if not np.isfinite([low, high]).all():
        row, column = np.argwhere(~np.isfinite(pixels))[0, :2]
        raise ValueError(
            f"The image has NaN or infinity in row {row}, column {column}. "
            "To exclude such pixels, pass numpy.ma.masked_invalid(image)."
        )
    magnitude = max(-low, high)
    peak = 255.0 if magnitude <= 255 else max(65535.0, magnitude)
    is_normalized = False
    is_integral = True
    if pixels.dtype.kind == "f":
        is_normalized = low >= -UNIT_RANGE_TOLERANCE and high <= 1 + UNIT_RANGE_TOLERANCE
        has_unit_alpha = has_alpha and samples[..., -1].max() <= 1
        if magnitude <= 2 or has_unit_alpha:
            peak = 1.0
        is_integral = not is_normalized and not has_unit_alpha and bool((samples == np.rint(samples)).all())
    elif magnitude >= MAX_EXACT_INTEGER:
        raise ValueError(f"The image has integers of magnitude {magnitude:g}, and the limit is 2**53.")
    else:
        peak = min(peak, float(np.iinfo(pixels.dtype).max)) if low < 0 or is_from_file else peak
    return SampleFormat(
        peak,
        is_normalized=is_normalized,
        is_integral=is_integral,
        low=low,
        high=high,
        prefers_16_bits=is_from_file,
    )


def orient_array(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF `orientation` to the first two axes of `pixels`."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
