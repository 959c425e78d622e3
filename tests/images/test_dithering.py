import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixtura import images


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=st.integers(0, 999),
    n_channels=st.sampled_from([1, 3]),
    dtype=st.sampled_from([np.uint8, np.uint16, np.float32]),
    space=st.sampled_from(["rgb", "oklab"]),
)
def test_solid_palette_color_is_unchanged(seed, n_channels, dtype, space):
    rng = np.random.default_rng(seed)
    scale = 1 / 255 if dtype is np.float32 else 1
    base = rng.integers(240)
    palette = ((base + rng.integers(8, size=(20, n_channels))) * scale).astype(dtype)
    pixels = ((base + rng.integers(16, size=(24, 24, n_channels))) * scale).astype(dtype)
    top, left = rng.integers(16, size=2)
    region = np.s_[top : top + 8, left : left + 8]
    pixels[region] = palette[-1]
    result = images.quantize(pixels, palette=palette, dither=True, space=space)
    np.testing.assert_array_equal(result.image[region], pixels[region])


@pytest.mark.parametrize("levels", [np.uint16([1000, 1100]), np.int16([-900, -800]), np.float32([5, 9])])
def test_high_depth_dithering_keeps_the_local_mean(levels):
    ramp = np.tile(np.linspace(*levels, 64).astype(levels.dtype), (100, 1))
    result = images.quantize(ramp, palette=levels, dither=True)
    assert np.abs(result.image.mean(axis=0) - ramp[0]).mean() < 0.04 * np.ptp(levels)


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (13, 4), (7, 20)])
def test_wavefronts_match_a_sequential_scan(shape):
    pixels = np.random.default_rng(0).random(shape)
    values = np.pad(pixels, 1)
    expected = np.zeros(shape)
    for row, column in np.ndindex(shape):
        target = values[row + 1, column + 1].clip(0, 1)
        expected[row, column] = round(target)
        values[row + 1 : row + 3, column : column + 3] += (
            (target - round(target)) * np.array([[0, 0, 7], [3, 5, 1]]) / 16
        )
    np.testing.assert_array_equal(images.quantize(pixels, palette=[0.0, 1.0], dither=True).image, expected)


def test_dithering_keeps_the_local_mean():
    ramp = np.tile(np.linspace(64, 192, 128).astype(np.uint8), (200, 1))
    errors = [
        np.abs(images.quantize(ramp, palette=[0, 255], dither=dither).image.mean(axis=0) - ramp[0]).mean()
        for dither in (False, True)
    ]
    assert errors[1] < 0.15 * errors[0]
