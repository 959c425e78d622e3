"""Reading and writing TIFF files of any sample type and band count."""

import io
import struct
import warnings
from collections.abc import Mapping
from fractions import Fraction
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from mixtura.arrays import Array
from mixtura.images.image_data import (
    ImageData,
    ImageWarning,
    SampleFormat,
    check_size,
    convert_array,
    orient_array,
)
from mixtura.images.metadata import (
    Metadata,
    Resolution,
    parse_resolution,
    validate_orientation,
    validate_profile,
)
from mixtura.images.profiles import build_profile, get_cicp, is_gray_profile

_BITS_PER_SAMPLE = 258  # tag codes
_PHOTOMETRIC = 262
_SAMPLE_FORMAT = 339
_GDAL_NODATA = 42113
_ALPHA_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_DECODING_ERRORS = (tifffile.TiffFileError, RuntimeError, LookupError, TypeError, OSError, struct.error)


def read_tiff(stream: IO[bytes], name: str) -> ImageData | None:
    """Read the first page, or return None if it needs a color conversion that Pillow does without loss."""
    try:
        with tifffile.TiffFile(stream, name="image.tif") as file:
            page = file.pages.first
            check_size(page.imagewidth, page.imagelength, name)
            other_pages = [other.aspage() for other in file.pages[1:]]
            if page.imagedepth > 1 or any(not (other.is_reduced or other.is_mask) for other in other_pages):
                warnings.warn(
                    f"{name} has several frames, and only the first is used.", ImageWarning, stacklevel=5
                )
            if _requires_pillow(page, name):
                return None
            mask_pages = [other for other in other_pages if other.is_mask and other.shape == page.shaped[2:4]]
            return _read_page(page, mask_pages, name)
    except _DECODING_ERRORS as error:
        raise ValueError(f"{name} is truncated or damaged: {error}.") from None


def _requires_pillow(page: tifffile.TiffPage, name: str) -> bool:
    if not isinstance(page.bitspersample, int):
        raise ValueError(f"{name} has channels of unequal bit depth {page.bitspersample}.")
    if page.photometric == PHOTOMETRIC.PALETTE:
        colormap = np.asarray(page.colormap)
        has_8_bit_colors = not (colormap % 256).any() or not (colormap % 257).any()
        return page.samplesperpixel > 1 or (has_8_bit_colors and page.bitspersample <= 8)
    if page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return page.bitspersample in (1, 2, 4) and page.samplesperpixel == 1
    if page.bitspersample > 8:
        raise ValueError(
            f"{name} has {page.bitspersample}-bit samples with PhotometricInterpretation="
            f"{page.photometric!s}, which can be converted only at 8 bits. Convert it to RGB."
        )
    return True


def _decode_page(page: tifffile.TiffPage, name: str) -> Array:
    """Return the samples as (height, width, channels), whether they are planar or interleaved."""
    # The LZW decoder returns a truncated strip without an error.
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
    if page.compression != tifffile.COMPRESSION.NONE and end > (size := page.parent.filehandle.size):
        raise ValueError(f"{name} is truncated: it has {size:,} bytes, and its pixels end at byte {end:,}.")
    try:
        samples = page.asarray().reshape(page.shaped)[:, 0]  # (planes, height, width, interleaved samples)
    except ValueError as error:
        raise ValueError(f"{name} is truncated, or cannot be decoded: {error}.") from None
    return np.moveaxis(samples, 0, 2).reshape(page.imagelength, page.imagewidth, -1)


def _read_page(page: tifffile.TiffPage, mask_pages: list[tifffile.TiffPage], name: str) -> ImageData:
    samples = _decode_page(page, name)
    mask = _find_nodata(samples, page.tags.valueof(_GDAL_NODATA))
    for mask_page in mask_pages:
        mask |= _decode_page(mask_page, name) == 0
    bit_depth = page.bitspersample
    if page.photometric == PHOTOMETRIC.PALETTE:
        samples = np.asarray(page.colormap).T[samples[..., 0]]
        bit_depth = 16
    extra_samples = list(page.extrasamples)
    if page.photometric == PHOTOMETRIC.RGB and samples.shape[2] == 4 and not extra_samples:
        extra_samples = [EXTRASAMPLE.UNASSALPHA]
    alpha_indices = [index for index, value in enumerate(extra_samples) if value in _ALPHA_TYPES]
    if alpha_indices:
        channels = list(range(samples.shape[2]))
        channels.append(channels.pop(alpha_indices[0] - len(extra_samples)))
        samples = samples.take(channels, axis=2)
    orientation = validate_orientation(page.tags.valueof("Orientation"))
    result = _interpret_samples(
        orient_array(samples, orientation),
        mask=orient_array(mask, orientation),
        bit_depth=bit_depth,
        has_alpha=bool(alpha_indices),
    )
    if alpha_indices and extra_samples[alpha_indices[0]] == EXTRASAMPLE.ASSOCALPHA:
        result = _unpremultiply_alpha(result)
    if page.tags.valueof(_PHOTOMETRIC) == PHOTOMETRIC.MINISWHITE:
        result = _invert_polarity(result)
    metadata = Metadata(validate_profile(page.iccprofile), resolution=_read_resolution(page))
    return result._replace(metadata=metadata.apply_orientation(orientation))


def _read_resolution(page: tifffile.TiffPage) -> Resolution | None:
    values = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    x, y = (Fraction(*value[:2]) if isinstance(value, tuple) and value[1] else value for value in values)
    return parse_resolution(x, y, page.tags.valueof("ResolutionUnit", tifffile.RESUNIT.INCH))


def convert_pillow_samples(samples: Array, tags: Mapping[int, Any]) -> ImageData:
    """Interpret the gray `samples` that Pillow has loaded, with the `tags` that it has not applied."""
    bit_depth = tags.get(_BITS_PER_SAMPLE, (16,))[0]
    if samples.dtype == np.int32 and bit_depth == 32 and tags.get(_SAMPLE_FORMAT, (1,))[0] == 1:
        samples = samples.view(np.uint32)
    samples = samples[..., None]
    mask = _find_nodata(samples, tags.get(_GDAL_NODATA))
    result = _interpret_samples(samples, mask=mask, bit_depth=bit_depth, has_alpha=False)
    return _invert_polarity(result) if tags.get(_PHOTOMETRIC) == PHOTOMETRIC.MINISWHITE else result


def _find_nodata(samples: Array, nodata_text: str | None) -> Array:
    """Return True, as (height, width, 1), for the pixels that have NaN or the GDAL_NODATA value."""
    mask = np.zeros((*samples.shape[:2], 1), bool)
    if samples.dtype.kind == "f":
        mask |= np.isnan(samples).any(axis=2, keepdims=True)
    if nodata_text:
        try:
            nodata = float(nodata_text)
        except ValueError:
            raise ValueError(f"The GDAL_NODATA tag must be a number, but is {nodata_text!r}.") from None
        with np.errstate(over="ignore"):
            matches = samples == nodata
        # An unsigned nodata value, such as 0, is also a valid level of a single channel.
        mask |= (np.all if samples.dtype.kind == "u" else np.any)(matches, axis=2, keepdims=True)
    return mask


def _interpret_samples(samples: Array, mask: Array, bit_depth: int, has_alpha: bool) -> ImageData:
    if samples.dtype.kind == "u" and bit_depth < 8:
        samples = np.rint(samples * (255 / (2**bit_depth - 1))).astype(np.uint8)
    masked_samples = np.ma.masked_array(samples, np.broadcast_to(mask, samples.shape))
    result = convert_array(masked_samples, has_alpha, is_from_file=True)
    if samples.dtype.kind == "u" and 8 < bit_depth < 16:
        result = result._replace(sample_format=SampleFormat.from_peak(2**bit_depth - 1))
    return result._replace(is_2d=samples.shape[2] == 1)


def _replace_colors(source: ImageData, colors: Array) -> ImageData:
    """Return `source` with other color channels, and with their range in its sample format."""
    pixels = np.dstack([colors, source.pixels[..., source.n_color_channels :]])
    mask = np.zeros(pixels.shape[:2], bool) if source.mask is None else source.mask
    bit_depth = int(source.peak).bit_length() if source.sample_format.is_normalized else 32
    return _interpret_samples(pixels, mask=mask[..., None], bit_depth=bit_depth, has_alpha=source.has_alpha)


def _unpremultiply_alpha(source: ImageData) -> ImageData:
    opacity = source.pixels[..., -1:] / source.peak
    colors = source.pixels[..., :-1] / np.where(opacity > 0, opacity, 1)
    if source.pixels.dtype.kind != "f":
        colors = np.rint(colors).clip(-source.peak, source.peak)
    return _replace_colors(source, colors.astype(source.pixels.dtype))


def _invert_polarity(source: ImageData) -> ImageData:
    """Convert WhiteIsZero samples to BlackIsZero."""
    colors = source.pixels[..., : source.n_color_channels]
    sample_format = source.sample_format
    if colors.dtype.kind == "u":
        white = int(source.peak) if sample_format.is_normalized else np.iinfo(colors.dtype).max
        return _replace_colors(source, white - colors)
    if sample_format.is_normalized:
        return _replace_colors(source, 1 - colors.astype(np.float64))  # float32 would merge levels near 0
    raise ValueError(
        f"The TIFF is WhiteIsZero with {colors.dtype} samples from {sample_format.low:g} to "
        f"{sample_format.high:g}, so the level of black is undefined. Pass its samples as an array."
    )


def encode_tiff(image: ImageData) -> bytes:
    """Encode `image` with its exact samples. Masked pixels get alpha 0 or a GDAL_NODATA value."""
    if get_cicp(image.metadata):
        raise ValueError("A TIFF cannot store the image's cICP color encoding. Write a .png file.")
    options: dict[str, Any] = {"compression": "zlib"}
    if image.pixels.dtype.kind == "u" and image.sample_format.is_normalized:
        image = image.convert_mask_to_alpha()
        if (bit_depth := int(image.peak).bit_length()) < 8 * image.pixels.itemsize:
            options = {"bitspersample": bit_depth}  # tifffile does not compress packed samples
    elif image.mask is not None:
        nodata = _choose_nodata(image.pixels[~image.mask])
        image = image._replace(pixels=np.where(image.mask[..., None], nodata, image.pixels))
        options["extratags"] = [(_GDAL_NODATA, "s", 0, str(nodata), True)]
    is_rgb = image.n_color_channels == 3
    extra_samples = ["unspecified"] * (image.n_color_channels - (3 if is_rgb else 1))
    if image.has_alpha:
        extra_samples.append("unassalpha")
    if extra_samples:
        options |= {"extrasamples": extra_samples, "planarconfig": "contig"}
    if resolution := image.metadata.resolution:
        options["resolution"] = (resolution.x, resolution.y)
        options["resolutionunit"] = "inch" if resolution.is_absolute else "none"
    profile = build_profile(image.metadata, is_gray=image.n_color_channels == 1)
    pixels = image.pixels
    if profile and image.n_color_channels == 1 and not is_gray_profile(profile):
        pixels = pixels.take([0, 0, *range(pixels.shape[2])], axis=2)
        is_rgb = True
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer,
        pixels[..., 0] if pixels.shape[2] == 1 else pixels,
        photometric="rgb" if is_rgb else "minisblack",
        iccprofile=profile,
        metadata=None,
        **options,
    )
    return buffer.getvalue()


def _choose_nodata(samples: Array) -> Any:
    """Return NaN for floats, and otherwise the lowest level of the type that is not in `samples`."""
    if samples.dtype.kind == "f":
        return samples.dtype.type(np.nan)
    limits = np.iinfo(samples.dtype)
    levels = set(np.unique(samples).tolist())
    for level in range(limits.min, limits.max + 1):
        if level not in levels:
            return samples.dtype.type(level)
    raise ValueError(f"The image uses every level of {samples.dtype}, so none is left for masked pixels.")
