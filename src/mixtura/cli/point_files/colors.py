"""Conversion between the ranges in which formats store vertex colors."""

import numpy as np

from mixtura.arrays import Array

# In 8-bit levels. A fraction printed with four decimals is within 0.013 of its level.
_LEVEL_TOLERANCE = 0.02


def convert_to_fractions(colors: Array) -> Array:
    """Scale 8-bit or 16-bit `colors` to [0, 1]."""
    maximum = np.nan_to_num(colors).max()
    if colors.dtype == np.uint16 or maximum > 255:
        return colors / 65535
    return colors / 255 if colors.dtype == np.uint8 or maximum > 1 else colors


def convert_to_uint8(colors: Array) -> Array:
    """Return `colors` as 8-bit levels, or unchanged if that would lose precision."""
    levels = 255 * convert_to_fractions(colors)
    rounded = levels.round().clip(0, 255)
    return rounded.astype(np.uint8) if (np.abs(levels - rounded) < _LEVEL_TOLERANCE).all() else colors
