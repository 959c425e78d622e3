"""Masked arrays."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mixtura import images

LABELS = np.repeat([0, 1], [14, 6]) * np.ones((10, 1), int)


def make_masked_image(seed, n_channels, dtype):
    """Return an image with an outlier in one channel of each masked pixel, and the mask of its pixels."""
    rng = np.random.default_rng(seed)
    is_float = np.dtype(dtype).kind == "f"
    levels = np.array([0.2, 0.4] if is_float else [51, 102], dtype)
    samples = levels[LABELS][..., None].repeat(n_channels, axis=2)
    mask = np.zeros(samples.shape, bool)
    mask[..., rng.integers(n_channels)] = rng.random(LABELS.shape) < 0.2
    samples[mask] = np.nan if is_float else np.iinfo(dtype).max
    return np.ma.masked_array(samples, mask), mask.any(axis=2)


def read_transparency(result):
    stream = io.BytesIO()
    result.save(stream)
    return np.array(Image.open(stream).convert("RGBA"))[..., 3] == 0


DTYPES = st.sampled_from([np.uint8, np.uint16, np.int32, np.float32])


@pytest.mark.filterwarnings("ignore:The PNG is a preview")
@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 999), st.integers(1, 5), DTYPES, st.sampled_from([0, 0.01]))
def test_segment_excludes_masked_pixels(seed, n_channels, dtype, spatial):
    image, mask = make_masked_image(seed, n_channels, dtype)
    fitted = images.segment(image, 2, spatial=spatial)
    for result in fitted, fitted.model.apply(image):
        np.testing.assert_array_equal(result.labels, np.where(mask, -1, LABELS))
        np.testing.assert_array_equal(result.masks.any(axis=2), ~mask)
        np.testing.assert_array_equal(result.image.mask.all(axis=2), mask)
        np.testing.assert_allclose(result.image.data[~mask], image.data[~mask], rtol=1e-6)
        np.testing.assert_array_equal(result.overlay[..., 3] == 0, mask)
        np.testing.assert_array_equal(read_transparency(result), mask)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 999), st.sampled_from([1, 3]), DTYPES, st.booleans())
def test_quantize_excludes_masked_pixels(seed, n_channels, dtype, dither):
    image, mask = make_masked_image(seed, n_channels, dtype)
    exact = images.quantize(image, 2, dither=dither)
    lossy = images.quantize(image, 1, dither=dither)
    assert lossy.palette[0, 0] == pytest.approx(image.data[~mask].mean(), rel=0.01)
    for result in exact, exact.apply(image), lossy:
        np.testing.assert_array_equal(result.image.mask.all(axis=2), mask)
        np.testing.assert_array_equal(read_transparency(result), mask)
    for result in exact, exact.apply(image):
        np.testing.assert_array_equal(result.image.data[~mask], image.data[~mask])
    assert len(exact.apply(image.filled(0)).palette) == 2
    assert images.sheet(image, [exact, lossy]).mode == "RGB"


def test_fully_masked_image():
    image = np.ma.masked_all((3, 3))
    assert images.quantize(image, 2).image.mask.all()
    with pytest.raises(ValueError, match="masked channel"):
        images.segment(image, 2)


def test_unmasked_nan_is_rejected():
    with pytest.raises(ValueError, match="NaN or infinity in row 0, column 1"):
        images.segment(np.ma.masked_array([[np.nan, np.nan, 0.5]], [[True, False, False]]), 2)
