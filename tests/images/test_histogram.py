import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from image_cases import DTYPES, make_small_palette_image

from mixtura.images.histogram import Histogram


@given(st.integers(0, 999), st.integers(1, 4), DTYPES)
def test_histogram_matches_numpy_unique(seed, n_channels, dtype):
    pixels = make_small_palette_image(seed, n_channels, dtype)
    histogram = Histogram(pixels)
    expected_colors, expected_counts = np.unique(pixels.reshape(-1, n_channels), axis=0, return_counts=True)
    order = np.lexsort(histogram.colors.T[::-1])
    np.testing.assert_array_equal(histogram.colors[order], expected_colors)
    np.testing.assert_array_equal(histogram.counts[order], expected_counts)
    np.testing.assert_array_equal(histogram.colors[histogram.map_to_pixels(np.arange(len(order)))], pixels)
