import numpy as np
from scipy.stats import special_ortho_group

from mixtura.registration.initialization import find_exact_alignment, run_ransac
from mixtura.registration.point_set import PointSet
from mixtura.registration.transforms import RigidTransform

ROTATION = special_ortho_group.rvs(3, random_state=0)


def test_exact_alignment_is_found_only_for_identical_sets():
    rng = np.random.RandomState(0)
    points, other_points = rng.random_sample((2, 3000, 3))
    source = PointSet.from_points(points, rng)
    pose, _ = find_exact_alignment(
        RigidTransform(), source, PointSet.from_points(points @ ROTATION.T, rng), poses=[]
    )
    np.testing.assert_allclose(pose.matrix, ROTATION, atol=1e-8)
    assert (
        find_exact_alignment(RigidTransform(), source, PointSet.from_points(other_points, rng), poses=[])
        is None
    )


def test_ransac_tolerates_incorrect_matches():
    rng = np.random.RandomState(0)
    source = rng.normal(size=(100, 3))
    target = source @ ROTATION.T
    target[::2] = rng.normal(size=(50, 3))
    features = rng.normal(size=(100, 8))
    poses = run_ransac(
        RigidTransform(), source, target, source_features=features, target_features=features, rng=rng
    )
    np.testing.assert_allclose(poses[0].matrix, ROTATION, atol=1e-8)
