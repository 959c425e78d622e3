import numpy as np
import pytest
from scipy.stats import special_ortho_group

from mixtura.registration.transforms import compute_nearest_rotation, make_transform

ROTATION = special_ortho_group.rvs(3, random_state=0)
SHEAR = np.array([[1, 0.5, 0], [0, 1, 0], [0, 0, 2]])


@pytest.mark.parametrize(
    ("name", "matrix", "scale"),
    [("rigid", ROTATION, 1), ("similarity", 3 * ROTATION, 3), ("affine", SHEAR, 2 ** (1 / 3))],
)
def test_fit_pairs_recovers_pose(name, matrix, scale):
    source = np.random.default_rng(0).normal(size=(20, 3))
    transform = make_transform(name)
    pose = transform.fit_pairs(source, source @ matrix.T + [1, 2, 3])
    np.testing.assert_allclose(pose.matrix, matrix, atol=1e-12)
    np.testing.assert_allclose(pose.translation, [1, 2, 3])
    assert transform.compute_scale(pose.matrix) == pytest.approx(scale)


def test_nearest_rotation_is_not_a_reflection():
    np.testing.assert_allclose(compute_nearest_rotation(np.diag([3.0, 2, -1])), np.eye(3), atol=1e-12)


def test_name_ignores_case_and_hyphens():
    assert make_transform("Non-Rigid").name == "nonrigid"


@pytest.mark.parametrize(
    ("name", "matrix", "message"),
    [
        ("rigid", 2 * ROTATION, "scales by 2"),
        ("similarity", SHEAR, "shear"),
        ("nonrigid", -ROTATION, "reflection"),
    ],
)
def test_constrained_types_reject_initial_matrix_that_affine_accepts(name, matrix, message):
    make_transform("affine").check_initial_matrix(matrix)
    with pytest.raises(ValueError, match=message):
        make_transform(name).check_initial_matrix(matrix)
