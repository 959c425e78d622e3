import numpy as np
import pytest

from mixtura.registration import register
from mixtura.registration.transforms import RigidTransform
from mixtura.registration.validation import check_initial_pose

POINTS = np.random.default_rng(0).normal(size=(30, 3))
COLLINEAR_POINTS = np.arange(9.0)[:, None] * [1, 2, 3]
HOMOGENEOUS_MATRIX = np.array([[0, -1, 3], [1, 0, 4], [0, 0, 1]])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (POINTS[:, :2], {}, "2 dimensions and target has 3"),
        (np.where(np.arange(30)[:, None] == 4, np.nan, POINTS), {}, "NaN in row 4"),
        (POINTS[:2], {}, "too few points"),
        (COLLINEAR_POINTS + 1e6, {}, "collinear"),
        (POINTS * 0, {"transform": "nonrigid"}, "all identical"),
        (POINTS * [1, 1, 0], {"transform": "affine"}, "coplanar"),
        (POINTS, {"transform": "unknown"}, "transform must be one of"),
        (POINTS, {"source_features": POINTS}, "both"),
        (POINTS, {"source_features": POINTS[1:], "target_features": POINTS}, "29 rows"),
        (POINTS, {"landmarks": [[0, 30]]}, "out of range"),
        (POINTS, {"initial": -np.eye(3)}, "reflection"),
        (POINTS, {"initial": np.zeros((3, 3))}, "singular"),
        (POINTS, {"initial": (np.eye(3), [0, 0])}, "matrix and a translation"),
        (POINTS, {"outliers": 1}, "outliers must"),
        (POINTS, {"max_iter": 1.5}, "max_iter must"),
        (np.tile(POINTS, (334, 1)), {"transform": "nonrigid", "approximate": False}, "at most 10,000"),
    ],
)
def test_invalid_argument_raises(source, options, message):
    with pytest.raises(ValueError, match=message):
        register(source, POINTS, **options)


@pytest.mark.parametrize("initial", [HOMOGENEOUS_MATRIX, HOMOGENEOUS_MATRIX[:2], ([[0, -1], [1, 0]], [3, 4])])
def test_initial_pose_formats_are_equivalent(initial):
    pose = check_initial_pose(initial, 2, RigidTransform())
    np.testing.assert_array_equal(np.column_stack([pose.matrix, pose.translation]), HOMOGENEOUS_MATRIX[:2])


def test_initial_accepts_registration():
    fit = register(POINTS, POINTS + 5)
    np.testing.assert_allclose(check_initial_pose(fit, 3, RigidTransform()).translation, 5)
