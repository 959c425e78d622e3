"""Per-cluster statistics of each feature, computed from the samples in their original units."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mixtura.arrays import Array
from mixtura.estimators.cells import Categories, as_categories, read_columns
from mixtura.reporting import text

_MIN_DISTINCTIVE_SCORE = 0.4  # standard deviations from the overall mean
_MAX_SPARSE_FEATURES = 1000  # the features with the most nonzeros are summarized


class FeatureSummary(NamedTuple):
    """A numeric column, or one label of a categorical one."""

    column: str
    label: str | None
    means: Array  # (K,): a mean, or the label's frequency; NaN where the cluster has no value
    deviations: Array  # (K,)
    overall: float
    overall_deviation: float

    @property
    def name(self) -> str:
        return self.column if self.label is None else f"{self.column} = {self.label}"

    @property
    def scores(self) -> Array:
        return np.nan_to_num(
            (self.means - self.overall) / max(self.overall_deviation, 1e-12 * abs(self.overall), 1e-300)
        )

    def format_value(self, value: float) -> str:
        if np.isnan(value):
            return "–"
        return text.figure(value, self.overall_deviation) if self.label is None else f"{value:.0%}"

    def format_sentence(self, k: int) -> str:
        cluster_value, overall = self.format_value(self.means[k]), self.format_value(self.overall)
        if self.label is not None:
            return f"is {self.label} in {cluster_value} of these rows, against {overall} overall."
        degree = "much " if abs(self.scores[k]) > 1 else ""
        side = "higher" if self.scores[k] > 0 else "lower"
        return f"is {degree}{side}: {cluster_value} on average, against {overall} overall."


def get_named_columns(X: Any, keys: list[Any], categorical: set[Any]) -> dict[str, Array | Categories]:
    if sparse.issparse(X):
        X = sparse.csc_array(X)
        feature_indices = np.sort(np.argsort(-np.diff(X.indptr), kind="stable")[:_MAX_SPARSE_FEATURES])
        X, keys = X[:, feature_indices].toarray(), [keys[j] for j in feature_indices]
    columns: dict[str, Array | Categories] = {}
    for key, column in zip(keys, read_columns(X), strict=True):
        if key in categorical or isinstance(column, Categories):
            columns[text.label(key)] = as_categories(column)
        else:
            columns[text.label(key)] = column.astype(np.float64) if column.dtype == object else column
    return columns


def summarize_features(
    columns: dict[str, Array | Categories], responsibilities: Array
) -> Iterator[FeatureSummary]:
    """Yield each feature's summary. `responsibilities`, (n_samples, K), includes the sample weights."""
    for name, column in columns.items():
        values = column.codes if isinstance(column, Categories) else column
        is_observed = values >= 0 if isinstance(column, Categories) else values == values
        weights, values = (
            (responsibilities, values)
            if is_observed.all()
            else (responsibilities[is_observed], values[is_observed])
        )
        if not weights.any():
            continue
        counts = weights.sum(axis=0)
        divisors = np.where(counts > 1e-6 * counts.sum() / len(weights), counts, np.nan)
        if isinstance(column, Categories):
            sums = np.array(
                [np.bincount(values, component_values, len(column.labels)) for component_values in weights.T]
            )
            for label, component_values in zip(column.labels, sums.T, strict=True):
                fraction = component_values.sum() / counts.sum()
                yield FeatureSummary(
                    name,
                    str(label),
                    component_values / divisors,
                    np.zeros(len(divisors)),
                    fraction,
                    max(fraction * (1 - fraction), 0.05) ** 0.5,
                )
        else:
            overall = float((values @ weights).sum() / counts.sum())
            centered = values - overall
            mean_offsets, squares = centered @ weights / divisors, centered**2 @ weights
            overall_deviation = float(squares.sum() / counts.sum()) ** 0.5
            yield FeatureSummary(
                name,
                None,
                overall + mean_offsets,
                np.sqrt((squares / divisors - mean_offsets**2).clip(0)),
                overall,
                overall_deviation,
            )


def select_distinctive_features(
    summaries: list[FeatureSummary], k: int, max_features: int = 4
) -> list[FeatureSummary]:
    """Return one summary for each feature in which cluster `k` differs most; labels count if enriched."""
    strongest: dict[str, FeatureSummary] = {}
    for summary in sorted(summaries, key=lambda summary: -abs(summary.scores[k])):
        if (abs(summary.scores[k]) if summary.label is None else summary.scores[k]) > _MIN_DISTINCTIVE_SCORE:
            strongest.setdefault(summary.column, summary)
    return list(strongest.values())[:max_features]
