import doctest

import numpy as np
import pytest
from scipy.stats import special_ortho_group

from mixtura.registration import api, register, result


@pytest.mark.parametrize("module", [api, result])
def test_docstring_examples(module):
    results = doctest.testmod(module)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize(("n_points", "D"), [(5, 2), (200, 2), (300, 3), (6000, 3), (150, 5)])
def test_permuted_copy_is_matched_exactly(n_points, D):
    rng = np.random.default_rng(n_points)
    source = rng.random((n_points, D))
    permutation = rng.permutation(n_points)
    expected = 2.5 * source @ special_ortho_group.rvs(D, random_state=n_points).T - 4
    fit = register(source, expected[permutation], "similarity")
    np.testing.assert_allclose(fit.scale * source @ fit.rotation.T + fit.translation, expected, atol=1e-6)
    np.testing.assert_array_equal(permutation[fit.matches], np.arange(n_points))
    assert fit.match_probability.min() > 0.99


def test_result_is_independent_of_units_offset_and_thread_count(transform_name, sample_surface):
    source = sample_surface(500, seed=0)
    target = sample_surface(600, seed=1) @ special_ortho_group.rvs(3, random_state=0).T
    points = sample_surface(50, seed=2)
    expected = register(source, target, transform_name, n_jobs=1).transform(points)
    rescaled_fit = register(1e3 * source + 1e6, 1e3 * target + 1e6, transform_name)
    np.testing.assert_allclose((rescaled_fit.transform(1e3 * points + 1e6) - 1e6) / 1e3, expected, atol=1e-5)
    np.testing.assert_array_equal(
        register(source, target, transform_name, n_jobs=3).transform(points), expected
    )


@pytest.mark.parametrize(
    ("transform_name", "deform"),
    [
        ("affine", lambda points: points @ np.array([[1.4, 0.4, 0], [0, 0.8, 0.2], [0.1, 0, 1]])),
        ("nonrigid", lambda points: points + 0.15 * np.sin(points[:, ::-1])),
    ],
)
def test_deformation_generalizes_to_held_out_points(transform_name, deform, sample_surface):
    rotation = special_ortho_group.rvs(3, random_state=1)
    source = sample_surface(800, seed=0)
    held_out = sample_surface(100, seed=1)
    fit = register(source, (deform(source) @ rotation.T)[::-1], transform_name)
    np.testing.assert_allclose(fit.transform(held_out), deform(held_out) @ rotation.T, atol=2e-3)
