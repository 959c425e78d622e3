import numpy as np
import pytest

from mixtura.registration.point_set import Normalization, PointSet

GRID = np.mgrid[:20, :20].reshape(2, -1).T * 0.1


def test_normalization_ignores_distant_outlier():
    normalization = Normalization.from_points(np.vstack([GRID, [1e6, 0]]), np.random.RandomState(0))
    np.testing.assert_allclose(normalization.center, GRID.mean(axis=0))
    assert normalization.radius == pytest.approx(GRID.var(axis=0).sum() ** 0.5)


def test_subsamples_are_nested():
    point_set = PointSet.from_points(GRID, np.random.RandomState(0))
    assert set(point_set.select_indices(50)) < set(point_set.select_indices(200))


def test_spacing_ignores_duplicates():
    point_set = PointSet.from_points(np.vstack([GRID, GRID]), np.random.RandomState(0))
    assert point_set.compute_spacing(point_set.search_indices) == pytest.approx(0.1)
