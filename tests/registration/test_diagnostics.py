import numpy as np
import pytest

from mixtura.registration import PoorFitWarning, register


def test_source_points_absent_from_target_are_unmatched(sample_surface):
    source = sample_surface(400, seed=0)
    fit = register(source, source[100:] + 1e-3 * np.random.default_rng(0).normal(size=(300, 3)))
    np.testing.assert_array_equal(fit.matches, np.arange(-100, 300).clip(-1))
    assert not fit.match_probability[:100].any()


def test_unrelated_target_warns_once(sample_surface):
    with pytest.warns(PoorFitWarning, match="poor") as records:
        fit = register(sample_surface(400, seed=0), np.random.default_rng(0).normal(size=(400, 3)))
    assert [str(record.message) for record in records] == [f"The fit is poor: {fit.poor}"]


def test_mirror_image_warns_and_is_not_reflected():
    source = np.array([[0, 0], [3, 0], [0, 1.0], [0.1, 0.2]])
    with pytest.warns(PoorFitWarning):
        fit = register(source, source * [1, -1])
    # `fit.rotation` is proper by construction, so the assertion is on `fit.matrix`.
    assert np.linalg.det(fit.matrix) == pytest.approx(1)


def test_small_source_with_large_unrelated_target_warns(sample_surface):
    with pytest.warns(PoorFitWarning):
        fit = register(sample_surface(40, seed=0), np.random.default_rng(0).random((4000, 3)))
    assert len(fit.matches) == 40
