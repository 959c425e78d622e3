import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_cases import PHOTO
from sklearn import cluster

from mixtura import images


@pytest.mark.parametrize("n_colors", [2, 16, 64])
def test_mse_is_at_most_that_of_scikit_learn(n_colors):
    result = images.quantize(PHOTO, n_colors)
    samples = PHOTO.reshape(-1, 3).astype(float)
    reference = cluster.KMeans(n_colors, random_state=0).fit(samples)
    assert result.mse == pytest.approx(np.mean((result.image - PHOTO.astype(float)) ** 2))
    assert result.mse <= np.mean((np.rint(reference.cluster_centers_)[reference.labels_] - samples) ** 2)
    assert result.bits == 24 * n_colors + 128**2 * np.log2(n_colors)
    distances = ((samples[:, None] - result.palette) ** 2).sum(axis=2)
    np.testing.assert_array_equal(
        distances[np.arange(len(samples)), result.labels.ravel()], distances.min(axis=1)
    )


@given(st.lists(st.integers(0, 14), min_size=1, max_size=30))
def test_gray_palette_matches_exhaustive_search(levels):
    gray = np.array([levels], np.uint8)
    palettes = np.array(list(itertools.combinations(range(15), 3)))
    optimal_mse = ((palettes[:, :, None] - np.array(levels)) ** 2).min(axis=1).mean(axis=1).min()
    assert images.quantize(gray, 3).mse == pytest.approx(optimal_mse)


@pytest.mark.parametrize(("dtype", "offset"), [(np.uint16, 7000), (np.int16, -3000), (np.float32, -3000)])
def test_many_gray_levels_keep_their_offset(dtype, offset):
    levels = (offset + np.arange(2001)).astype(dtype)
    palette = images.quantize(levels[None], 2).palette
    np.testing.assert_allclose(np.sort(palette.ravel()), [offset + 500, offset + 1500], atol=10)
