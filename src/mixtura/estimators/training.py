"""The rows that a fit runs on, wherever they live."""

from typing import Any, NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Backend, InMemory
from mixtura.backends.partitioned import Partitioned
from mixtura.backends.partitions import PartitionedCollection
from mixtura.estimators import large
from mixtura.estimators.duplicates import FEW_ROWS, collapse
from mixtura.estimators.validation import row_weights
from mixtura.families.gaussian import sort_by_missing_pattern

_MAX_COLLECTED_PATTERNS = 2**17  # patterns


class Training(NamedTuple):
    data: Backend
    known: InMemory  # all of `data`, or a specimen of it
    n_rows: int  # that take part, before identical ones are merged
    n_empty: int  # that have nothing observed
    scale: float  # by which the weights were raised to a mean of at least 1
    encoded: Any = None  # all rows as they came, if they are in memory
    kept: Array | None = None  # which of those take part
    weights: Array | None = None  # theirs

    def unmerged(self, purpose: str, values: Any = None) -> tuple[InMemory, Array]:
        """The rows that take part, one by one, and which they are. `values` must have one for each row."""
        if self.kept is None:
            raise ValueError(f"{purpose} need the rows in memory.")
        if values is not None and np.shape(values) != self.kept.shape:
            raise ValueError(f"{purpose} has the shape {np.shape(values)}, but X has {len(self.kept)} rows.")
        rows = self.encoded if self.kept.all() else self.encoded[np.flatnonzero(self.kept)]
        return InMemory(rows, self.weights, self.known.n_jobs), self.kept


def prepare_training_data(estimator: Any, X: Any, sample_weight: Any, merge: bool = True) -> Training:
    """Rows of weight 0 are dropped. Repeated patterns are merged, and with `merge` so are few rows.

    Stopping, and the count of a component's rows, need weights on the scale of rows; hence `scale`.
    """
    if (partitions := large.as_partitions(estimator, X, sample_weight)) is not None:
        return _in_parts(estimator, partitions)
    return _in_memory(estimator, estimator._encode(X, reset=True), sample_weight, merge)


def prepare_refit_data(estimator: Any, X: Any, sample_weight: Any) -> InMemory:
    """Rows for a fitted model to be refitted on, in float64."""
    X = estimator._encode(X, reset=False)
    return _in_memory(
        estimator, X.astype(np.float64, copy=False) if isinstance(X, np.ndarray) else X, sample_weight, False
    ).known


def _in_memory(estimator: Any, encoded: Any, sample_weight: Any, merge: bool) -> Training:
    X, weights, usable_mask, n_empty = select_usable_rows(
        estimator, encoded, row_weights(sample_weight, encoded.shape[0])
    )
    if not (n_rows := X.shape[0]):
        raise ValueError("No row has an observed value.")
    scale = 1.0 if weights is None else compute_weight_scale(estimator, n_rows, weights.sum())
    weights = weights if weights is None or scale == 1 else weights * scale
    # Few rows are merged for a search, so that repeats fit as weights do.
    few = merge and estimator.n_init == "auto" and n_rows <= FEW_ROWS
    rows, repeats = (
        collapse(X, weights) if few or estimator._has_repeated_patterns(X, n_rows) else (X, weights)
    )
    data = InMemory(rows, repeats, estimator.n_jobs)
    return Training(data, data, n_rows, n_empty, scale, encoded, usable_mask, weights)


def compute_weight_scale(estimator: Any, n_rows: float, total_weight: float) -> float:
    """Return the factor that raises the mean sample weight to at least 1."""
    return max(1.0, n_rows / total_weight) if estimator._scales_weights else 1.0


def select_usable_rows(estimator: Any, X: Any, weights: Array | None) -> tuple[Any, Array | None, Array, int]:
    """Drop samples with zero weight or no observed value.

    Return the remaining samples, their weights, their mask, and the count of those with no observed value.
    """
    usable_mask, n_empty = np.broadcast_to(True, X.shape[0]) if weights is None else weights > 0, 0
    if (empty := estimator._find_empty_samples(X)) is not None:
        usable_mask, n_empty = usable_mask & ~empty, int((empty & usable_mask).sum())
    if (weights is None and not n_empty) or usable_mask.all():
        return X, weights, usable_mask, n_empty
    return (
        X[np.flatnonzero(usable_mask)],
        None if weights is None else weights[usable_mask],
        usable_mask,
        n_empty,
    )


def _tidy(estimator: Any, X: Any, weights: Array | None) -> tuple[Any, ...]:
    X, weights, _, n_empty = select_usable_rows(estimator, X, weights)
    if (n_rows := X.shape[0]) and estimator._has_repeated_patterns(X, n_rows):
        X, weights = collapse(X, weights)
    if isinstance(X, np.ndarray):
        order = sort_by_missing_pattern(X) if n_rows and np.isnan(X.min()) else slice(None)
        X, weights = estimator._convert_layout(X[order]), None if weights is None else weights[order]
    return X, weights, np.array([n_rows, n_empty])


def _in_parts(estimator: Any, input_partitions: PartitionedCollection) -> Training:
    partitions = large.encoded(estimator, input_partitions, _tidy)
    n_rows, n_empty = partitions.map_reduce(lambda part, _: part[2] if part else np.zeros(2, int)).tolist()
    if not n_rows:
        raise ValueError("No row has an observed value and a positive weight.")
    data = Partitioned(partitions)
    if (scale := compute_weight_scale(estimator, n_rows, data.total_weight)) > 1:
        data = Partitioned(
            partitions.map_partitions(lambda part, _: part and (part[0], part[1] * scale)).persist()
        )
    known = large.specimen(data, estimator._get_max_components())
    if data.n_rows <= _MAX_COLLECTED_PATTERNS and estimator._has_repeated_patterns(known.X, n_rows):
        collected = data.load_all()  # the patterns and their counts are sufficient statistics, and few
        X, weights = collapse(collected.X, collected.weights)
        known = InMemory(X, weights, estimator.n_jobs)
        return Training(known, known, n_rows, n_empty, scale)
    return Training(data, known, n_rows, n_empty, scale)
