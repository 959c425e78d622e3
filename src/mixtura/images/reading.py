"""Reading files and Pillow images as the pixels that a viewer would display."""

import io
import os
import struct
import warnings
from collections.abc import Mapping
from typing import IO, Any, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from mixtura.arrays import Array
from mixtura.files import Location
from mixtura.images.image_data import (
    MAX_PIXELS,
    ImageData,
    ImageWarning,
    check_size,
    convert_array,
    orient_array,
)
from mixtura.images.metadata import (
    Metadata,
    build_color_chunks,
    read_color_chunks,
    read_resolution,
    validate_orientation,
    validate_profile,
)
from mixtura.images.profiles import convert_pillow_image

type ImageInput = Location | Image.Image | ImageData | ArrayLike

_STRIP_PIXELS = 2**20  # pixels that are copied out of Pillow at a time
_MP_ENTRY_TAG = 0xB002  # the list of the images in an MPO file
_HEADER_BYTES = 2**16
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def declares_channels(image: ImageInput) -> bool:
    """Return whether `image`, unlike an array, states if it has an alpha channel."""
    return isinstance(image, str | os.PathLike | Image.Image | ImageData)


def load_image(image: ImageInput, alpha: bool | None = None) -> ImageData:
    """Load a path, a Pillow image or an array. `alpha` states whether an array's last channel is opacity."""
    if isinstance(image, ImageData):
        return image
    if isinstance(image, str | os.PathLike):
        with open(image, "rb") as stream:
            return _read_file(stream if stream.seekable() else io.BytesIO(stream.read()), str(image), {})
    if not isinstance(image, Image.Image):
        return convert_array(image, alpha)
    check_size(*image.size, "The image")
    # The file has bits and chunks that Pillow discards, and equals the image until that is loaded.
    is_unloaded = isinstance(image, ImageFile.ImageFile) and image.tile and image.tell() == 0
    if is_unloaded and image.format in ("PNG", "TIFF") and (source_stream := getattr(image, "fp", None)):
        source_stream.seek(0)
        return _read_file(io.BytesIO(source_stream.read()), "The image", image.info)
    key = image.info.get("transparency")
    if image.mode == "RGB" and isinstance(key, tuple) and max(key) > 255:
        raise ValueError(
            f"The image has the 16-bit color key {key}, but Pillow has loaded only 8 bits of each sample. "
            "Pass the path of the file."
        )
    return _convert_pillow_image(image)


def _read_file(stream: IO[bytes], name: str, info: Mapping[Any, Any]) -> ImageData:
    """Decode the first frame of `stream`. `info` overrides the entries that Pillow reads."""
    header = stream.read(_HEADER_BYTES)
    stream.seek(0)
    if header[:4] in _TIFF_SIGNATURES:
        from mixtura.images import tiff

        if (result := tiff.read_tiff(stream, name)) is not None:
            return result
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            with Image.open(stream) as image:
                check_size(*image.size, name)
                _check_bit_depth(image, header, name)
                if _has_other_frames(image):
                    warnings.warn(
                        f"{name} has several frames, and only the first is used.", ImageWarning, stacklevel=4
                    )
                image.info.update(info)
                if image.format != "PNG":
                    return _convert_pillow_image(image)
                image.load()
                image.info["color_chunks"] = read_color_chunks(stream)
                is_16_bit_color = header[24] == 16 and image.mode != "I;16"  # the bit depth in IHDR
                return _convert_pillow_image(image, _decode_16_bit_png(stream) if is_16_bit_color else None)
        except Image.DecompressionBombError:
            raise ValueError(f"{name} has more pixels than the limit of {MAX_PIXELS:,}.") from None
        except UnidentifiedImageError:
            raise ValueError(f"{name} is not an image in a format that Pillow reads.") from None
        except (OSError, SyntaxError, EOFError, RuntimeError) as error:
            raise ValueError(f"{name} is truncated, damaged or has no decoder: {error}.") from None


def _has_other_frames(image: Image.Image) -> bool:
    """Layers, thumbnails and gain maps are not frames. The TIFF reader reports pages itself."""
    if image.format == "MPO":
        entries = cast(Any, image).mpinfo[_MP_ENTRY_TAG]
        return any(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries[1:])
    return image.format not in ("TIFF", "PSD") and getattr(image, "is_animated", False)


def _check_bit_depth(image: ImageFile.ImageFile, header: bytes, name: str) -> None:
    """Raise ValueError for the formats whose samples Pillow would reduce to 8 bits."""
    if image.mode.startswith(("I", "F")):
        return
    bit_depth = 8
    if image.format == "PPM" and isinstance(arguments := image.tile[0].args, tuple):
        bit_depth = arguments[-1].bit_length() if isinstance(arguments[-1], int) else 8  # of maxval
    elif image.format == "SGI":
        bit_depth = 8 * header[3]
    elif image.format == "JPEG2000" and 0 <= (offset := header.find(b"\xff\x4f\xff\x51")) < len(header) - 42:
        bit_depth = (header[offset + 42] & 0x7F) + 1  # Ssiz of the first component
    elif image.format == "AVIF" and 0 <= (offset := header.find(b"av1C")) < len(header) - 6:
        bit_depth = {0x40: 10, 0x60: 12}.get(header[offset + 6] & 0x60, 8)  # high_bitdepth, twelve_bit
    if bit_depth > 8:
        raise ValueError(
            f"{name} has {bit_depth} bits per sample, of which the {image.format} decoder keeps only 8. "
            "Convert it to PNG or TIFF."
        )


def _decode_16_bit_png(stream: IO[bytes]) -> Array:
    import imagecodecs

    stream.seek(0)
    return imagecodecs.png_decode(stream.read())  # which expands a color key to an alpha channel


def _read_exif(image: Image.Image) -> Mapping[int, Any]:
    """Return the EXIF tags, or none if the block is unreadable, as a viewer would."""
    try:
        return image.getexif()
    except SyntaxError, ValueError, struct.error:
        return {}


def _convert_pillow_image(image: Image.Image, samples: Array | None = None) -> ImageData:
    """Convert `image`. If given, `samples` replaces its pixels, before orientation."""
    exif = _read_exif(image)
    metadata = Metadata(
        icc_profile=validate_profile(image.info.get("icc_profile")),
        color_chunks=build_color_chunks(image.info),
        resolution=read_resolution(image, exif),
    ).apply_orientation(validate_orientation(exif.get(ExifTags.Base.Orientation)))
    image.load()  # which applies and removes the orientation of a TIFF
    orientation = validate_orientation(_read_exif(image).get(ExifTags.Base.Orientation))
    if samples is not None:
        result = convert_array(orient_array(samples, orientation))
    elif image.mode.startswith(("I", "F")):
        result = _convert_high_depth_gray(image, orientation)
    else:
        oriented = image if orientation == 1 else image.transpose(_TRANSPOSITIONS[orientation])
        result = convert_array(_copy_8_bit_pixels(oriented))
    return result._replace(metadata=metadata)


def _convert_high_depth_gray(image: Image.Image, orientation: int) -> ImageData:
    samples = orient_array(np.asarray(image), orientation)
    if tags := getattr(image, "tag_v2", None):
        from mixtura.images import tiff

        return tiff.convert_pillow_samples(samples, tags)
    if image.format == "PPM" and image.mode == "I":  # Pillow scales maxval to 65535
        samples = samples.astype(np.uint16)
    if isinstance(key := image.info.get("transparency"), int):
        samples = np.dstack([samples, np.where(samples == key, np.uint16(0), np.uint16(65535))])
    if image.mode == "F":
        return convert_array(np.ma.masked_array(samples, np.isnan(samples)), is_from_file=True)
    return convert_array(samples)


def _copy_8_bit_pixels(image: Image.Image) -> Array:
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and profile and profile[16:20] == b"CMYK":
        image = convert_pillow_image(image, profile, None)
    elif image.mode == "LAB":
        lab_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB"))
        image = convert_pillow_image(image, lab_profile.tobytes(), None)
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
    strip_height = 1 + _STRIP_PIXELS // image.width
    for top in range(0, image.height, strip_height):
        strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
        converted = strip if strip.mode == mode else strip.convert(mode)
        pixels[top : top + strip_height] = np.atleast_3d(np.asarray(converted))
    return pixels[..., 0] if mode == "L" else pixels
