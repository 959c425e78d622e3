"""The distinct colors of an image, and their pixel counts."""

import numpy as np

from mixtura.arrays import Array
from mixtura.estimators.duplicates import group_rows

_BLOCK_PIXELS = 2**18
_KEY_BYTES = 4
_LOOKUP_TABLE_LIMIT = 2**24  # keys below this are mapped by a lookup table, and the others by binary search
_ALPHA_MASK = np.array([0, 0, 0, 255], np.uint8)


class Histogram:
    """The color histogram of `pixels` (height, width, n_channels).

    Attributes
    ----------
    colors : ndarray of shape (n_colors, n_channels)
        The distinct colors.
    counts : ndarray of shape (n_colors,)
        The number of pixels of each color.
    """

    def __init__(self, pixels: Array) -> None:
        self._image_shape = pixels.shape[:2]
        self._color_indices: Array | None = None
        samples = pixels.reshape(-1, pixels.shape[2])
        if has_packable_pixels(pixels):
            self._keys = _pack_pixels(samples)
            sorted_keys = np.sort(self._keys)
            group_starts = np.flatnonzero(np.append(True, sorted_keys[1:] != sorted_keys[:-1]))
            self._unique_keys = sorted_keys[group_starts]
            color_bytes = self._unique_keys.view(np.uint8).reshape(-1, _KEY_BYTES) ^ _ALPHA_MASK
            self.colors = np.ascontiguousarray(color_bytes[:, : samples[0].nbytes]).view(samples.dtype)
            self.counts = np.diff(group_starts, append=len(samples))
        else:
            order, group_starts = group_rows(samples)
            self.colors = samples[order[group_starts]]
            self.counts = np.diff(group_starts, append=len(samples))
            self._color_indices = np.empty(len(samples), np.int32)
            self._color_indices[order] = np.arange(len(group_starts), dtype=np.int32).repeat(self.counts)

    def map_to_pixels(self, values: Array) -> Array:
        """Expand `values` (n_colors,) to an array (height, width) with the value of each pixel's color."""
        if self._color_indices is not None:
            return values[self._color_indices].reshape(self._image_shape)
        n_table_keys = np.searchsorted(self._unique_keys, _LOOKUP_TABLE_LIMIT)
        table_keys = self._unique_keys[:n_table_keys]
        lookup_table = np.empty(int(table_keys.max(initial=0)) + 1, values.dtype)
        lookup_table[table_keys] = values[:n_table_keys]
        result = np.empty(len(self._keys), values.dtype)
        for start in range(0, len(result), _BLOCK_PIXELS):
            keys = self._keys[start : start + _BLOCK_PIXELS]
            block = result[start : start + _BLOCK_PIXELS]
            lookup_table.take(keys, out=block, mode="clip")
            if n_table_keys < len(values):
                exceeds_table = keys >= _LOOKUP_TABLE_LIMIT
                block[exceeds_table] = values[np.searchsorted(self._unique_keys, keys[exceeds_table])]
        return result.reshape(self._image_shape)


def has_packable_pixels(pixels: Array) -> bool:
    """Return whether one pixel of `pixels` (height, width, n_channels) fits in a 32-bit key."""
    return pixels[0, 0].nbytes <= _KEY_BYTES


def _pack_pixels(samples: Array) -> Array:
    """Pack each pixel into a uint32 key. A fourth byte is inverted, so that opaque pixels have low keys."""
    buffer = samples.reshape(-1).view(np.uint8)
    pixel_bytes = samples[0].nbytes
    if pixel_bytes == _KEY_BYTES:
        return buffer.view("<u4") ^ _ALPHA_MASK.view("<u4")
    # A strided view reads four bytes per pixel, and those of the next pixels are masked off. The last
    # pixels are copied, since the view would overrun the buffer.
    keys = np.zeros(len(samples), "<u4")
    n_strided = max(len(samples) - (_KEY_BYTES - 1), 0)
    strided_view = np.ndarray(n_strided, "<u4", buffer, strides=(pixel_bytes,))
    np.bitwise_and(strided_view, 256**pixel_bytes - 1, out=keys[:n_strided])
    key_bytes = keys.view(np.uint8).reshape(-1, _KEY_BYTES)
    key_bytes[n_strided:, :pixel_bytes] = buffer[n_strided * pixel_bytes :].reshape(-1, pixel_bytes)
    return keys
