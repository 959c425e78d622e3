"""Images that the tests of `mixtura.images` and of the image commands share."""

import numpy as np
from hypothesis import strategies as st
from skimage import data

PHOTO = data.astronaut()[::4, ::4].copy()
DTYPES = st.sampled_from([np.uint8, np.uint16, np.float32, np.float64])
STRIPE_LABELS = np.repeat([0, 1, 2], [30, 20, 10]) * np.ones((40, 1), int)


def make_small_palette_image(seed, n_channels, dtype, n_colors=6):
    rng = np.random.default_rng(seed)
    peak = 1 if np.issubdtype(dtype, np.floating) else np.iinfo(dtype).max
    colors = rng.random((n_colors, n_channels)) * peak
    return colors.astype(dtype)[rng.integers(n_colors, size=rng.integers(1, 9, 2))]


def make_stripes(n_channels, dtype=np.uint8, peak=255):
    rng = np.random.default_rng(0)
    colors = rng.permuted(np.tile([0.2, 0.5, 0.8], (n_channels, 1)), axis=1).T
    return (peak * (colors[STRIPE_LABELS] + 0.01 * rng.normal(size=(40, 60, n_channels)))).astype(dtype)
