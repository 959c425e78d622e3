"""Conversion between color encodings, through ICC profiles."""

import io
import struct

import numpy as np
from PIL import Image, ImageCms

from mixtura.images.image_data import ImageData
from mixtura.images.metadata import Metadata, build_pillow_info

_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
_SRGB_CHROMATICITY = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # x, y of white, red, green, blue
_SRGB_GAMMA = 1 / 2.2  # the gAMA value that the PNG specification gives for sRGB
_SRGB_CICP = bytes([1, 13, 0, 1])
_CREATION_DATE = slice(24, 36)  # in an ICC header; fixed, so that equal inputs give equal profiles


def is_gray_profile(profile: bytes) -> bool:
    return profile[16:20] == b"GRAY"


def get_cicp(metadata: Metadata) -> bytes | None:
    """Return the payload of the cICP chunk, unless it is absent or denotes sRGB."""
    cicp = metadata.color_chunks.get(b"cICP")
    return None if cicp == _SRGB_CICP else cicp


def get_rgb_profile(metadata: Metadata) -> bytes | None:
    """Return the embedded profile, converted to RGB if it is for gray."""
    profile = metadata.icc_profile
    return _convert_gray_profile(profile) if profile and is_gray_profile(profile) else profile


def build_profile(metadata: Metadata, *, is_gray: bool = False) -> bytes | None:
    """Return a profile equivalent to the embedded one, or else to gAMA and cHRM. None denotes sRGB."""
    if metadata.icc_profile:
        return metadata.icc_profile if is_gray else get_rgb_profile(metadata)
    info = build_pillow_info(metadata)
    gamma = info.get("gamma") or _SRGB_GAMMA
    chromaticity = info.get("chromaticity", _SRGB_CHROMATICITY)
    if "srgb" in info or np.allclose([gamma, *chromaticity], [_SRGB_GAMMA, *_SRGB_CHROMATICITY], atol=1e-3):
        return None
    import imagecodecs

    white, *primaries = ([x, y, 1.0] for x, y in np.reshape(chromaticity, (4, 2)).tolist())
    try:
        profile = bytearray(
            imagecodecs.cms_profile(
                "gray" if is_gray else "rgb",
                whitepoint=white,
                primaries=None if is_gray else np.ravel(primaries).tolist(),
                gamma=1 / gamma,
            )
        )
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"The image's gAMA or cHRM chunk is invalid: {error}.") from None
    profile[_CREATION_DATE] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)
    return bytes(profile)


def convert_pillow_image(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    """Convert `image` from the profile `source` to the RGB profile `target`. None denotes sRGB."""
    try:
        profiles = [io.BytesIO(profile) if profile else _SRGB for profile in (source, target)]
        mode = "RGBA" if image.mode == "RGBA" else "RGB"
        return ImageCms.profileToProfile(image, profiles[0], profiles[1], outputMode=mode) or image
    except ImageCms.PyCMSError as error:
        raise ValueError(f"The image's color profile cannot be used: {error}.") from None


def convert_encoding(source: ImageData, target: Metadata) -> ImageData:
    """Express the colors of `source` in the color encoding of `target`, and keep its resolution."""
    if get_cicp(source.metadata) != get_cicp(target):
        raise ValueError(
            "The image and the palette or model have different cICP color encodings, which cannot be "
            "converted. Convert the images to one color space first."
        )
    source_profile = build_profile(source.metadata)
    target_profile = build_profile(target)
    if get_cicp(target) or source_profile == target_profile or source.n_color_channels not in (1, 3):
        return source
    if not source.sample_format.is_normalized:
        raise ValueError(
            "The image and the palette or model have different color profiles, and samples from "
            f"{source.sample_format.low:g} to {source.sample_format.high:g} cannot be converted. "
            "Scale them to floats from 0 to 1."
        )
    if source.pixels.dtype == np.uint8 and source.n_color_channels == 3:
        image = convert_pillow_image(Image.fromarray(source.pixels), source_profile, target_profile)
        pixels = np.array(image)
    else:
        pixels = _convert_at_16_bits(source, source_profile, target_profile)
    if source.mask is not None:
        pixels[source.mask] = 0
    return source._replace(pixels=pixels, metadata=target._replace(resolution=source.metadata.resolution))


def _convert_at_16_bits(
    source: ImageData, source_profile: bytes | None, target_profile: bytes | None
) -> np.ndarray:
    import imagecodecs

    is_gray = source.n_color_channels == 1
    rgb = source.pixels.take([0, 0, 0] if is_gray else [0, 1, 2], axis=2) * (65535 / source.peak)
    try:
        converted = imagecodecs.cms_transform(
            np.rint(rgb).clip(0, 65535).astype(np.uint16),
            source_profile or _SRGB.tobytes(),
            target_profile or _SRGB.tobytes(),
            colorspace="rgb",
            outcolorspace="rgb",
            flags=int(ImageCms.Flags.NOOPTIMIZE),  # the optimized lookup table is coarse near black
        )
    except RuntimeError as error:
        raise ValueError(f"The image's color profile cannot be used: {error}.") from None
    colors = (converted[..., 1:2] if is_gray else converted) * (source.peak / 65535)
    pixels = source.pixels.copy()
    pixels[..., : source.n_color_channels] = colors if pixels.dtype.kind == "f" else np.rint(colors)
    return pixels


def _read_tag_table(profile: bytes) -> dict[bytes, tuple[int, ...]]:
    """Map each tag signature to the offset of its entry, the offset of its data and the size of its data."""
    end = min(132 + 12 * int.from_bytes(profile[128:132]), len(profile) - 11)
    return {
        profile[offset : offset + 4]: (offset, *struct.unpack_from(">II", profile, offset + 4))
        for offset in range(132, end, 12)
    }


def _convert_gray_profile(profile: bytes) -> bytes | None:
    """Give sRGB the tone curve of a gray `profile`, since a palette needs RGB (ICC.1, clause 7.3)."""
    tags = _read_tag_table(profile)
    if b"kTRC" not in tags:
        return None
    _, start, size = tags[b"kTRC"]
    result = bytearray(_SRGB.tobytes())
    result += bytes(-len(result) % 4)
    for name in b"rTRC", b"gTRC", b"bTRC":
        struct.pack_into(">II", result, _read_tag_table(bytes(result))[name][0] + 4, len(result), size)
    result += profile[start : start + size] + bytes(-size % 4)
    struct.pack_into(">I", result, 0, len(result))
    result[_CREATION_DATE] = profile[_CREATION_DATE]
    return bytes(result)
