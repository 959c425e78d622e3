"""The color encoding and resolution of an image, and their representation as PNG chunks."""

import math
import struct
from collections.abc import Mapping
from numbers import Real
from typing import IO, Any, NamedTuple

from PIL import ExifTags, Image, PngImagePlugin

PNG_FIXED_POINT = 100_000  # the denominator of the values in gAMA and cHRM
_COLOR_CHUNK_TYPES = (b"cICP", b"mDCV", b"cLLI", b"gAMA", b"cHRM", b"sRGB")
_METERS_PER_INCH = 0.0254
_INCH = 2  # values of the ResolutionUnit tag
_CENTIMETER = 3


class Resolution(NamedTuple):
    """Pixels per inch if `is_absolute`; otherwise only the ratio of `x` to `y` is defined."""

    x: float
    y: float
    is_absolute: bool = True


class Metadata(NamedTuple):
    """The properties, other than the samples, that determine how an image is displayed."""

    icc_profile: bytes | None = None  # for RGB or gray
    color_chunks: Mapping[bytes, bytes] = {}  # PNG chunk type to payload
    resolution: Resolution | None = None

    def apply_orientation(self, orientation: int) -> Metadata:
        """Exchange the axes of the resolution if the EXIF `orientation` exchanges rows and columns."""
        if self.resolution is None or orientation < 5:
            return self
        return self._replace(resolution=self.resolution._replace(x=self.resolution.y, y=self.resolution.x))


def validate_orientation(value: Any) -> int:
    """Return an EXIF orientation from 1 to 8. Viewers treat any other `value` as 1."""
    return int(value) if value in range(1, 9) else 1


def validate_profile(profile: Any) -> bytes | None:
    """Return `profile` if it is an ICC profile for RGB or gray."""
    return profile if isinstance(profile, bytes) and profile[16:20] in (b"RGB ", b"GRAY") else None


def parse_resolution(x: Any, y: Any, unit: Any = _INCH) -> Resolution | None:
    """Interpret the TIFF and EXIF resolution tags. Return None if a value is absent or invalid."""
    if not all(isinstance(value, Real) and 0 < float(value) < math.inf for value in (x, y)):
        return None
    if unit == _CENTIMETER:
        return Resolution(2.54 * float(x), 2.54 * float(y))
    if unit == _INCH:
        return Resolution(float(x), float(y))
    return None if x == y else Resolution(float(x), float(y), is_absolute=False)


def read_resolution(image: Image.Image, exif: Mapping[int, Any]) -> Resolution | None:
    """Read the resolution from the file header, or else from `exif`."""
    info = image.info
    # Without a JFIF unit, Pillow's dpi for a JPEG ignores YResolution and defaults to 72.
    has_header_dpi = image.format not in ("JPEG", "MPO") or info.get("jfif_unit") in (1, 2)
    if has_header_dpi and isinstance(dpi := info.get("dpi"), tuple | list):
        return parse_resolution(dpi[0], dpi[1])
    aspect = info.get("aspect") or info.get("jfif_density") or (None, None)
    return parse_resolution(
        exif.get(ExifTags.Base.XResolution),
        exif.get(ExifTags.Base.YResolution),
        exif.get(ExifTags.Base.ResolutionUnit, _INCH),
    ) or parse_resolution(aspect[0], aspect[1], unit=None)


def read_color_chunks(stream: IO[bytes]) -> dict[bytes, bytes]:
    """Read the color chunks of a PNG file, including those that Pillow discards."""
    stream.seek(8)
    reader = PngImagePlugin.ChunkStream(stream)
    chunks: dict[bytes, bytes] = {}
    while True:
        chunk_type, offset, length = reader.read()
        if chunk_type in (b"IDAT", b"IEND"):
            return chunks
        if chunk_type in _COLOR_CHUNK_TYPES:
            chunks[chunk_type] = stream.read(length)
        stream.seek(offset + length + 4)


def build_color_chunks(info: Mapping[Any, Any]) -> dict[bytes, bytes]:
    """Build PNG color chunks from the `info` of a Pillow image."""
    chunks = dict(info.get("color_chunks", {}))
    if "gamma" in info:
        chunks[b"gAMA"] = round(info["gamma"] * PNG_FIXED_POINT).to_bytes(4)
    if "chromaticity" in info:
        chunks[b"cHRM"] = b"".join(
            round(value * PNG_FIXED_POINT).to_bytes(4) for value in info["chromaticity"]
        )
    if "srgb" in info:
        chunks[b"sRGB"] = bytes([info["srgb"]])
    return chunks


def build_pillow_info(metadata: Metadata) -> dict[str, Any]:
    """Build the `info` entries that Pillow would read from the color chunks and the resolution."""
    chunks = metadata.color_chunks
    info: dict[str, Any] = {"color_chunks": dict(chunks)} if chunks else {}
    if b"gAMA" in chunks:
        info["gamma"] = int.from_bytes(chunks[b"gAMA"]) / PNG_FIXED_POINT
    if b"cHRM" in chunks:
        info["chromaticity"] = tuple(
            value / PNG_FIXED_POINT for value in struct.unpack_from(">8I", chunks[b"cHRM"])
        )
    if b"sRGB" in chunks:
        info["srgb"] = chunks[b"sRGB"][0]
    if resolution := metadata.resolution:
        info["dpi" if resolution.is_absolute else "aspect"] = (resolution.x, resolution.y)
    return info


def build_resolution_chunk(resolution: Resolution) -> bytes:
    """Build the payload of a pHYs chunk."""
    if resolution.is_absolute:
        scale = 1 / _METERS_PER_INCH
    else:
        scale = 1 if resolution.x.is_integer() and resolution.y.is_integer() else 10_000
    densities = [round(value * scale) for value in (resolution.x, resolution.y)]
    if not all(0 < density < 2**32 for density in densities):
        raise ValueError(
            f"A PNG cannot store the resolution {resolution.x:g} × {resolution.y:g}. Write a .tif file."
        )
    return struct.pack(">IIB", *densities, 1 if resolution.is_absolute else 0)
