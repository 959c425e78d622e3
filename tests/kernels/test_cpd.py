import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from mixtura.backends import Chunk
from mixtura.kernels.cpd import DescriptorSimilarity
from mixtura.registration.cpd import CPDModel, make_padded_columns
from mixtura.registration.transforms import Pose, RigidTransform


def sort_spatially(points):
    return points[KDTree(points).indices]


@given(
    M=st.integers(1, 900),
    N=st.integers(1, 300),
    D=st.integers(2, 5),
    variance=st.sampled_from([1e-5, 1e-3, 1.0]),
    outlier_fraction=st.sampled_from([0.0, 1e-6, 0.4]),
    tolerance=st.sampled_from([0.0, 1e-6]),
    has_descriptors=st.booleans(),
)
def test_e_step_matches_dense_reference_within_pruning_tolerance(
    M, N, D, variance, outlier_fraction, tolerance, has_descriptors
):
    rng = np.random.default_rng(M)
    source = sort_spatially(rng.random((M, D)))
    target = sort_spatially(1.2 * rng.random((N, D)))
    model = CPDModel(
        transform=RigidTransform(),
        source_columns=make_padded_columns(source),
        n_components=M,
        volume=2.0,
        pruning_tolerance=tolerance,
    )
    squared_distances = cdist(source, target, "sqeuclidean")
    log_peak_density = np.log((1 - outlier_fraction) / M) - D / 2 * np.log(2 * np.pi * variance)
    log_joint = log_peak_density - squared_distances / variance / 2
    if has_descriptors:
        source_features = rng.normal(size=(M, 3))
        target_features = rng.normal(size=(N, 3))
        model.similarity = DescriptorSimilarity(
            make_padded_columns(source_features),
            target_features,
            threshold=0.5,
            min_weight=0.01,
            amplitude=9.0,
        )
        excess = (cdist(source_features, target_features, "sqeuclidean") - 0.5).clip(0)
        log_joint += np.log(0.01 + 9 * np.exp(-excess / 2))
    log_outlier_density = np.log(outlier_fraction / 2) if outlier_fraction else -np.inf
    log_densities = np.logaddexp(logsumexp(log_joint, axis=0), log_outlier_density)
    responsibilities = np.exp(log_joint - log_densities)
    expected_sums = np.vstack([(responsibilities @ target).T, responsibilities.sum(axis=1)])

    params = model.make_params(Pose.make_identity(D), variance, outlier_fraction)
    chunk = Chunk(target, None, slice(0, N))
    stats = model.sweep(chunk, params)
    atol = tolerance + 1e-9
    np.testing.assert_allclose(model.compute_log_densities(chunk, params), log_densities, rtol=0, atol=atol)
    np.testing.assert_allclose(stats.sums[:, :M], expected_sums, atol=N * atol)
    np.testing.assert_allclose(
        stats.squared_error, (responsibilities * squared_distances).sum(), atol=N * atol
    )
