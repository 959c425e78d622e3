"""Writing images, with their metadata, as PNG files, TIFF files and Pillow images."""

import io
import os
import zlib
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin

from mixtura.arrays import Array
from mixtura.files import Location, written
from mixtura.images.metadata import Metadata, build_color_chunks, build_pillow_info, build_resolution_chunk
from mixtura.images.profiles import get_rgb_profile, is_gray_profile

_TIFF_SUFFIXES = (".tif", ".tiff")
_IHDR_END = 33  # the offset after the PNG signature and the IHDR chunk


def _get_suffix(path: Location | BinaryIO | None) -> str:
    return os.path.splitext(path)[1].lower() if isinstance(path, str | os.PathLike) else ""


def is_tiff_path(path: Location | BinaryIO | None) -> bool:
    return _get_suffix(path) in _TIFF_SUFFIXES


def check_output_format(path: Location | BinaryIO | None, *, allow_tiff: bool = False) -> None:
    """Raise ValueError if the suffix of `path` names another format than PNG or, if allowed, TIFF."""
    if _get_suffix(path) not in (".png", "") and not (allow_tiff and is_tiff_path(path)):
        formats = "PNG (.png) or TIFF (.tif)" if allow_tiff else "PNG (.png)"
        raise ValueError(f"Cannot write {path}: the format must be {formats}.")


def write_bytes(content: bytes, path: Location | BinaryIO) -> int:
    """Write `content` to a path or a stream, and return its size in bytes."""
    with written(path) as stream:
        stream.write(content)
    return len(content)


def build_indexed_image(labels: Array, palette: Array) -> Image.Image:
    """Build a Pillow image of mode P from `labels` below 256 and an 8-bit RGBA `palette`."""
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(palette[:, :3].tobytes())
    if len(translucent := np.flatnonzero(palette[:, 3] < 255)):
        image.info["transparency"] = palette[: translucent[-1] + 1, 3].tobytes()
    return image


def encode_png(image: Image.Image | Array, metadata: Metadata) -> bytes:
    """Encode a Pillow image, or uint8 or uint16 samples (height, width, channels), with `metadata`."""
    profile = get_rgb_profile(metadata)
    if isinstance(image, np.ndarray):
        if image.shape[2] < 3 and metadata.icc_profile:
            if is_gray_profile(metadata.icc_profile):
                profile = metadata.icc_profile
            else:  # an RGB profile is invalid in a gray PNG
                image = image.take([0, 0, *range(image.shape[2])], axis=2)
        if image.dtype == np.uint8:
            image = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    content = _compress_pixels(image)
    chunks = dict(metadata.color_chunks)
    if profile:
        chunks.pop(b"sRGB", None)  # a PNG may have only one of sRGB and iCCP
        chunks[b"iCCP"] = b"ICC Profile\0\0" + zlib.compress(profile)
    if metadata.resolution:
        chunks[b"pHYs"] = build_resolution_chunk(metadata.resolution)
    buffer = io.BytesIO()
    for chunk_type, payload in chunks.items():
        PngImagePlugin.putchunk(buffer, chunk_type, payload)
    return content[:_IHDR_END] + buffer.getvalue() + content[_IHDR_END:]


def _compress_pixels(image: Image.Image | Array) -> bytes:
    """Encode a PNG without metadata."""
    pixel_count = image.width * image.height if isinstance(image, Image.Image) else image[..., 0].size
    # zlib's slower levels save a few percent, which on a large image takes longer than all the rest.
    level = 6 if pixel_count < 2**22 else 3
    if isinstance(image, Image.Image):
        buffer = io.BytesIO()
        Image.Image.save(image, buffer, "PNG", icc_profile=None, compress_level=level)
        return buffer.getvalue()
    import imagecodecs

    return bytes(imagecodecs.png_encode(np.ascontiguousarray(image), level=level))


class _ImageWithMetadata(Image.Image):
    """A Pillow image whose `save` writes the dpi and the color chunks in `info`, which Pillow's omits."""

    def save(self, fp: Any, format: str | None = None, **params: Any) -> None:
        chunks = PngImagePlugin.PngInfo()
        for chunk_type, payload in build_color_chunks(self.info).items():
            chunks.add(chunk_type, payload)
        defaults: dict[str, Any] = {key: self.info[key] for key in ("dpi", "icc_profile") if key in self.info}
        super().save(fp, format, **{"pnginfo": chunks, **defaults, **params})


def attach_metadata(image: Image.Image, metadata: Metadata) -> Image.Image:
    """Return `image` with `metadata` in its `info`, from where its `save` method writes it."""
    info = build_pillow_info(metadata)
    if metadata.icc_profile:
        if image.mode in ("P", "RGB", "RGBA"):
            info["icc_profile"] = get_rgb_profile(metadata)
        elif is_gray_profile(metadata.icc_profile):
            info["icc_profile"] = metadata.icc_profile
    if not info:
        return image
    result = _ImageWithMetadata()
    vars(result).update(vars(image))
    result.info = image.info | info
    return result
