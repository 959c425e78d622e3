import numpy as np
from scipy.spatial.distance import cdist

from mixtura.registration.descriptors import Descriptors, find_nearest_neighbors


def test_nearest_neighbors_match_dense_reference():
    source, target = np.random.default_rng(0).normal(size=(2, 40, 5))
    squared_distances = cdist(source, target, "sqeuclidean")
    expected = np.sort(squared_distances, axis=1)
    neighbors = find_nearest_neighbors(source, target)
    np.testing.assert_array_equal(neighbors.indices, squared_distances.argmin(axis=1))
    np.testing.assert_allclose(neighbors.squared_distances, expected[:, 0])
    np.testing.assert_allclose(neighbors.second_squared_distances, expected[:, 1])


def test_constant_features_are_ignored():
    assert Descriptors.from_features(np.ones((9, 4)), np.ones((7, 4)), np.random.RandomState(0)) is None
