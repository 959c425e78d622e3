import numpy as np
import pytest
from image_cases import STRIPE_LABELS, make_stripes

from mixtura import images


@pytest.mark.parametrize("model", ["kmeans", "gaussian"])
@pytest.mark.parametrize(
    "image",
    [make_stripes(3), make_stripes(1)[..., 0], make_stripes(4, np.uint16, 4095), make_stripes(30, float, 1)],
)
def test_stripes_are_recovered(image, model):
    result = images.segment(image, 3, model)
    np.testing.assert_array_equal(result.labels, STRIPE_LABELS)
    np.testing.assert_array_equal(result.masks.argmax(axis=2), STRIPE_LABELS)
    np.testing.assert_allclose(result.masks.sum(axis=2), 1, rtol=1e-5)
    assert (result.image.shape, result.image.dtype) == (image.shape, image.dtype)
    np.testing.assert_allclose(result.image[0, 0], image[STRIPE_LABELS == 0].mean(axis=0), rtol=0.02)
    assert np.flatnonzero((result.overlay[0] == [255, 230, 0]).all(axis=1)).tolist() == [30, 50]


@pytest.mark.parametrize("model", ["kmeans", "gaussian"])
def test_position_splits_one_color(model):
    image = np.tile(np.uint8([20, 220, 20]).repeat(30), (20, 1))
    assert len(images.segment(image, 3, model).sizes) == 2
    assert len(set(images.segment(image, 3, model, spatial=1).labels[10, [15, 45, 75]])) == 3


def test_transparent_pixels_have_no_segment():
    result = images.segment(np.dstack([make_stripes(3), np.uint8(255 * (STRIPE_LABELS < 2))]), 2, spatial=0.1)
    np.testing.assert_array_equal(result.labels, np.where(STRIPE_LABELS < 2, STRIPE_LABELS, -1))
    assert not result.masks[STRIPE_LABELS == 2].any()
