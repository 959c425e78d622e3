"""Pair weights from descriptor distances, on a scale that is estimated from the descriptors."""

from typing import NamedTuple, Self

import numpy as np

from mixtura.arrays import Array, Random

_MAX_FEATURES = 96  # Longer descriptors are projected onto their principal directions.
_CONTRAST = 24.0  # A random pair's squared distance exceeds a match's by this, for a weight ratio of e^-12.
_MIN_RELATIVE_WEIGHT = 1e-3  # Relative to a match, so that position can override an incorrect descriptor.
_MIN_RELATIVE_RANGE = 1e-12  # Descriptors that vary less are constant.
_MIN_SEPARATION = 1e-9  # Between the squared distances of a random pair and of a match.
_SOURCE_SAMPLE_SIZE = 500
_TARGET_SAMPLE_SIZE = 4000
_PROJECTION_SAMPLE_SIZE = 1000  # Target descriptors from which the principal directions are estimated.
_N_RANDOM_PAIRS = 4000
_MAX_BLOCK_ELEMENTS = 2**22


class NearestNeighbors(NamedTuple):
    indices: Array
    squared_distances: Array
    second_squared_distances: Array


def find_nearest_neighbors(source: Array, target: Array) -> NearestNeighbors:
    """Find the nearest `target` row to each `source` row, and the squared distances to the nearest two."""
    target_norms = (target**2).sum(axis=1)
    block_size = 1 + _MAX_BLOCK_ELEMENTS // len(target)
    results = []
    for start in range(0, len(source), block_size):
        block = source[start : start + block_size]
        block_norms = (block**2).sum(axis=1)
        scores = target_norms - 2 * block @ target.T
        row_indices = np.arange(len(block))
        nearest_indices = scores.argmin(axis=1)
        nearest_scores = scores[row_indices, nearest_indices]
        scores[row_indices, nearest_indices] = np.inf
        results.append((nearest_indices, nearest_scores + block_norms, scores.min(axis=1) + block_norms))
    indices, nearest, second_nearest = (np.concatenate(blocks) for blocks in zip(*results, strict=True))
    return NearestNeighbors(indices, nearest.clip(0), second_nearest.clip(0))


class Descriptors(NamedTuple):
    """Scaled descriptors f and g, and the constants of a pair weight whose mean is about 1.

    The weight is min_weight + amplitude exp(-max(|f - g|² - threshold, 0) / 2).
    """

    source: Array  # (M, F)
    target: Array  # (N, F)
    threshold: float
    min_weight: float
    amplitude: float

    @classmethod
    def from_features(cls, source: Array, target: Array, rng: Random) -> Self | None:
        """Calibrate the weights. Return None if the features do not discriminate between points."""
        center = source.mean(axis=0)
        max_deviation = max(np.abs(source - center).max(), np.abs(target - center).max())
        if not max_deviation > _MIN_RELATIVE_RANGE * np.abs(center).max():
            return None
        source = (source - center) / max_deviation
        target = (target - center) / max_deviation
        source_sample = source[rng.permutation(len(source))[:_SOURCE_SAMPLE_SIZE]]
        target_sample = target[rng.permutation(len(target))[:_TARGET_SAMPLE_SIZE]]
        if source.shape[1] > _MAX_FEATURES:
            pooled = np.vstack([source_sample, target_sample[:_PROJECTION_SAMPLE_SIZE]])
            directions = np.linalg.eigh(pooled.T @ pooled).eigenvectors[:, -_MAX_FEATURES:]
            source = source @ directions
            target = target @ directions
            source_sample = source_sample @ directions
            target_sample = target_sample @ directions
        source_indices = rng.randint(len(source_sample), size=_N_RANDOM_PAIRS)
        target_indices = rng.randint(len(target_sample), size=_N_RANDOM_PAIRS)
        squared_distances = ((source_sample[source_indices] - target_sample[target_indices]) ** 2).sum(axis=1)
        threshold = float(np.median(find_nearest_neighbors(source_sample, target_sample).squared_distances))
        separation = squared_distances.mean() - threshold
        if not separation > _MIN_SEPARATION:
            return None
        precision = _CONTRAST / separation
        mean_weight = np.exp(-(squared_distances - threshold).clip(0) * precision / 2).mean()
        amplitude = 1 / (_MIN_RELATIVE_WEIGHT + mean_weight + 0.5 / len(target_sample))
        return cls(
            source=source * precision**0.5,
            target=target * precision**0.5,
            threshold=threshold * precision,
            min_weight=_MIN_RELATIVE_WEIGHT * amplitude,
            amplitude=amplitude,
        )

    def compute_weights(self, source_indices: Array, target_indices: Array) -> Array:
        """Return the weight of each pair. The two index arrays are broadcast against each other."""
        squared_distances = ((self.source[source_indices] - self.target[target_indices]) ** 2).sum(axis=-1)
        return self.min_weight + self.amplitude * np.exp(-(squared_distances - self.threshold).clip(0) / 2)
