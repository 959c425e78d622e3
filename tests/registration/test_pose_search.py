import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import special_ortho_group

from mixtura.registration import register


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("partial_overlap", [False, True])
def test_recovers_arbitrary_rotation_with_noise_and_outliers(seed, partial_overlap, sample_surface):
    rng = np.random.default_rng(seed)
    rotation = special_ortho_group.rvs(3, random_state=seed)
    source = sample_surface(1500, seed)
    target = sample_surface(1500, seed + 9) + 0.02 * rng.normal(size=(1500, 3))
    if partial_overlap:
        axis = seed % 3
        low, high = np.quantile(source[:, axis], [0.25, 0.75])
        source = source[source[:, axis] < high]
        target = target[target[:, axis] > low]
    fit = register(source, np.vstack([target, rng.uniform(-2, 2, (500, 3))]) @ rotation.T + 7)
    error_degrees = np.degrees(Rotation.from_matrix(fit.rotation @ rotation.T).magnitude())
    assert error_degrees < (5 if partial_overlap else 2)
    assert fit.converged
    assert fit.poor is None
    if not partial_overlap:
        assert fit.outliers == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("prior", ["real", "binary", "encode_one_hot", "landmarks", "initial"])
def test_prior_information_resolves_symmetry(prior):
    rng = np.random.default_rng(0)
    angles = np.arange(120) * np.pi / 60
    source = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + 0.3 * np.cos(6 * angles))[:, None]
    rotation = np.array([[-1, -(3**0.5)], [3**0.5, -1]]) / 2
    real = rng.normal(size=(120, 16))
    bits = rng.random((120, 256)) < 0.5
    encode_one_hot = np.eye(2)[np.arange(120) // 60]
    options = {
        "real": {"source_features": real, "target_features": real + 0.4 * rng.normal(size=real.shape)},
        "binary": {"source_features": bits, "target_features": bits ^ (rng.random(bits.shape) < 0.15)},
        "encode_one_hot": {"source_features": encode_one_hot, "target_features": encode_one_hot},
        "landmarks": {"landmarks": [[3, 3]]},
        "initial": {"initial": (rotation, [0.1, 0])},
    }[prior]
    fit = register(source, source @ rotation.T + 0.003 * rng.normal(size=(120, 2)), **options)
    np.testing.assert_array_equal(fit.matches, np.arange(120))


def test_recovers_rotation_in_seven_dimensions(transform_name):
    rng = np.random.default_rng(0)
    source = rng.exponential(size=(200, 7))
    expected = source @ special_ortho_group.rvs(7, random_state=0).T
    fit = register(source, expected + 0.01 * rng.normal(size=source.shape), transform_name)
    np.testing.assert_allclose(fit.transform(source), expected, atol=0.06)
