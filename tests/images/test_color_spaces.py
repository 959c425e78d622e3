import numpy as np
from image_cases import PHOTO

from mixtura.images.color_spaces import convert_oklab_to_rgb, convert_rgb_to_oklab


def test_oklab_reference_values_and_inverse():
    expected = [[1, 0, 0], [0.62796, 0.22486, 0.12585]]  # CSS Color 4's white and red
    np.testing.assert_allclose(convert_rgb_to_oklab(np.array([[1.0, 1, 1], [1, 0, 0]])), expected, atol=1e-4)
    np.testing.assert_allclose(
        convert_oklab_to_rgb(convert_rgb_to_oklab(PHOTO[0] / 255)), PHOTO[0] / 255, atol=1e-9
    )
