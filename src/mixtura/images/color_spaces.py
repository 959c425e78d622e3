"""The color spaces in which distances between colors are measured."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.images.image_data import ImageData

_TRANSLUCENCY_OFFSET = 4.0  # exceeds the distance between any two opaque colors

# Oklab (Ottosson 2020): linear sRGB to LMS cone responses, and their cube roots to L, a and b.
_RGB_TO_LMS = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
_LMS_TO_OKLAB = np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)


def convert_rgb_to_oklab(rgb: Array) -> Array:
    """Convert sRGB (n_colors, 3) from 0 to 1 to Oklab, or gray (n_colors, 1) to its lightness."""
    linear = np.where(rgb > 0.04045, ((rgb.clip(0) + 0.055) / 1.055) ** 2.4, rgb / 12.92)  # the sRGB curve
    return np.cbrt(linear) if rgb.shape[1] == 1 else np.cbrt(linear @ _RGB_TO_LMS.T) @ _LMS_TO_OKLAB.T


def convert_oklab_to_rgb(lab: Array) -> Array:
    """Invert `convert_rgb_to_oklab`, and clip the result to the sRGB gamut."""
    if lab.shape[1] == 1:
        linear = lab**3
    else:
        linear = (lab @ np.linalg.inv(_LMS_TO_OKLAB).T) ** 3 @ np.linalg.inv(_RGB_TO_LMS).T
    rgb = np.where(linear > 0.0031308, 1.055 * linear.clip(0) ** (1 / 2.4) - 0.055, 12.92 * linear)
    return rgb.clip(0, 1)


class _Conversion(NamedTuple):
    from_rgb: Callable[[Array], Array]
    to_rgb: Callable[[Array], Array]


CONVERSIONS = {
    "rgb": _Conversion(np.asarray, np.asarray),
    "oklab": _Conversion(convert_rgb_to_oklab, convert_oklab_to_rgb),
}


class ColorSpace(NamedTuple):
    """An embedding of colors in which the Euclidean distance from black to white is about 1.

    If `has_translucency`, colors are premultiplied by alpha, and there are two more coordinates: alpha, and
    an offset that separates translucent colors from opaque ones, so that an opaque pixel stays opaque.
    """

    name: str
    peak: float
    has_alpha: bool  # whether the last channel of a color is alpha
    has_translucency: bool = False  # whether any visible color has an alpha below `peak`

    def drop_alpha(self, colors: Array) -> Array:
        """Return a view of `colors` (n_colors, n_channels) without the alpha channel."""
        return colors[:, :-1] if self.has_alpha else colors

    def convert_to_points(self, colors: Array) -> Array:
        """Return the coordinates of `colors` (n_colors, n_channels)."""
        normalized = colors / self.peak
        points = CONVERSIONS[self.name].from_rgb(self.drop_alpha(normalized))
        if not self.has_translucency:
            return np.ascontiguousarray(points)
        alpha = normalized[:, -1:]
        return np.hstack([points * alpha, alpha, np.where(alpha < 1, _TRANSLUCENCY_OFFSET, 0.0)])

    def convert_to_colors(self, points: Array, dtype: np.dtype) -> Array:
        """Return the colors at `points`, rounded to `dtype`."""
        alpha = np.ones((len(points), 1))
        if self.has_translucency:
            is_opaque = points[:, -1:] < _TRANSLUCENCY_OFFSET / 2
            alpha = np.where(is_opaque, 1, points[:, -2:-1])
            points = points[:, :-2] / points[:, -2:-1]
        normalized = CONVERSIONS[self.name].to_rgb(points)
        colors = (np.hstack([normalized, alpha]) if self.has_alpha else normalized) * self.peak
        if dtype.kind == "f":
            return colors.astype(dtype)
        limits = np.iinfo(dtype)
        return np.rint(colors).clip(limits.min, min(limits.max, self.peak)).astype(dtype)


def check_space(name: str, source: ImageData) -> str:
    """Return the canonical name of a color space, or raise ValueError if it does not apply to `source`."""
    name = {"perceptual": "oklab"}.get(str(name).lower(), str(name).lower())
    if name not in CONVERSIONS:
        raise ValueError(f"space must be 'rgb' or 'oklab', but is {name!r}.")
    if name == "rgb":
        return name
    if source.n_color_channels not in (1, 3):
        raise ValueError(f"Oklab needs a gray or RGB image, but this has {source.n_color_channels} channels.")
    sample_format = source.sample_format
    if not (sample_format.is_normalized or sample_format.is_8_bit):
        raise ValueError(
            f"Oklab needs defined black and white levels, but the samples run from {sample_format.low:g} "
            f"to {sample_format.high:g}. Scale them to floats from 0 to 1, or use the space 'rgb'."
        )
    return name
