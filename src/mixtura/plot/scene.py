"""Samples and components as points and ellipses, for any estimator."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array, is_sparse, normalize_container, take
from mixtura.estimators.gaussian_density import GaussianDensity
from mixtura.estimators.kmeans import KMeans
from mixtura.estimators.latent_class import LatentClassModel
from mixtura.estimators.validation import get_column_keys
from mixtura.families.table import Table
from mixtura.plot.style import escape_label, get_colors
from mixtura.reporting import text

_NOISE_GRAY = 0.72  # the color of the noise component
_BLOCK_ENTRIES = 2**22
_MAX_ENCODED_SAMPLES = 20_000  # applies to input that has to be densified


def subsample(X: Any, max_samples: int) -> Any:
    """Return `X`, or a seeded random subset of `max_samples` of its samples."""
    X = normalize_container(X)
    X = X if hasattr(X, "shape") else np.array(X, object)
    n_samples = X.shape[0]
    return (
        X
        if n_samples <= max_samples
        else take(X, np.sort(np.random.default_rng(0).choice(n_samples, max_samples, replace=False)))
    )


def compute_responsibilities(model: Any, X: Any) -> Array:
    if isinstance(model, KMeans):
        return (model.predict(X)[:, None] == np.arange(len(model.weights_))).astype(np.float32)
    return model.predict_proba(X)[:, : len(model.weights_)]


@dataclass
class Scene:
    points: Array  # (n_samples, D)
    point_colors: Array  # (n_samples, 3): the components' colors, weighted by responsibility
    names: list[str] | None  # None where the coordinates are not the user's columns
    weights: Array
    means: Array  # (K, D)
    covariances: Array | None  # (K, D, D)

    @classmethod
    def from_model(cls, model: Any, X: Any, order: Array | None = None) -> Scene:
        """With `order`, component order[k] gets the index and the color of k."""
        check_is_fitted(model)
        order = np.arange(len(model.weights_)) if order is None else order
        scene = cls._build(model, X, get_colors(len(order))[np.argsort(order)])
        covariances = None if scene.covariances is None else scene.covariances[order]
        return replace(scene, weights=scene.weights[order], means=scene.means[order], covariances=covariances)

    @classmethod
    def _build(cls, model: Any, X: Any, palette: Array) -> Scene:
        weights, names = model.weights_, [escape_label(text.label(key)) for key in get_column_keys(model)]
        X = subsample(
            X,
            2**62
            if isinstance(model, GaussianDensity | KMeans) and not is_sparse(X)
            else _MAX_ENCODED_SAMPLES,
        )
        block_size = max(_BLOCK_ENTRIES // len(weights), 1)
        blocks = (take(X, slice(start, start + block_size)) for start in range(0, X.shape[0], block_size))
        point_colors = np.vstack(
            [
                compute_responsibilities(model, block) @ (palette - _NOISE_GRAY) + _NOISE_GRAY
                for block in blocks
            ]
        ).clip(0, 1)
        if isinstance(model, GaussianDensity):
            return cls(
                model.impute(X), point_colors, names, weights, model.means_, model._get_covariance_matrices()
            )
        points = model._encode(X, reset=False)
        if isinstance(model, KMeans) and isinstance(points, np.ndarray):
            return cls(points, point_colors, names, weights, model.cluster_centers_, None)
        responsibilities = compute_responsibilities(model, X)
        if isinstance(model, LatentClassModel) and points.numbers.shape[1] > 1:
            names = [escape_label(text.label(key)) for key in model._schema().of("gaussian")]
            means = model._gather(model._schema().of("gaussian"), "mean")
            return cls(
                np.where(np.isnan(points.numbers), responsibilities @ means, points.numbers),
                point_colors,
                names,
                weights,
                means,
                None,
            )
        is_dense = isinstance(points, np.ndarray)
        if isinstance(points, Table):
            points = model._restore_components(points)[0].embed(points)
        elif not is_dense:  # sparse samples, represented by their inner products with the centers
            points = points @ model.cluster_centers_.T
        points = np.nan_to_num(points)
        means = responsibilities.T @ points / (responsibilities.sum(axis=0)[:, None] + 1e-30)
        return cls(points, point_colors, names if is_dense else None, weights, means, None)

    def project(self, matrix: Array, names: list[str] | None, origin: Any = 0.0) -> Scene:
        covariances = None if self.covariances is None else matrix.T @ self.covariances @ matrix
        points, means = ((part - origin) @ matrix for part in (self.points, self.means))
        return Scene(points, self.point_colors, names, self.weights, means, covariances)

    def select(self, model: Any, columns: Any) -> Scene:
        """Return the scene restricted to `columns`, which are names or indices."""
        requested = [columns] if isinstance(columns, str | int) else list(columns)
        keys, names = get_column_keys(model), self.names or []
        labels = [
            escape_label(text.label(keys[key] if isinstance(key, int) and key < len(keys) else key))
            for key in requested
        ]
        if unknown := [key for key, label in zip(requested, labels, strict=True) if label not in names]:
            raise ValueError(f"The model has no numeric column {unknown[0]!r}.")
        return self.project(np.eye(len(names))[:, [names.index(label) for label in labels]], labels)

    def find_projection(self) -> tuple[Array, list[str] | None, Any]:
        """Return the arguments of `project` for Fisher's discriminant plane of the components."""
        D = self.points.shape[1]
        if D == 1 or (D == 2 and self.names):
            return np.eye(D), self.names, 0.0
        origin = self.weights @ self.means
        between = (self.means - origin).T * self.weights @ (self.means - origin)
        centered = subsample(self.points, 20_000) - origin
        total = centered.T @ centered / len(centered)
        if self.covariances is None:
            within = np.diag(total.diagonal()) if self.names else np.eye(len(total))
        else:
            within = np.tensordot(self.weights, self.covariances, 1)
        within = within + np.diag(1e-6 * within.diagonal() + 1e-300 + (total.diagonal() == 0))
        # Fewer than three means span no plane, so the total covariance supplies the other direction.
        spread = between + 0.02 * total
        directions = linalg.eigh(spread, within)[1][:, :-3:-1]
        return directions, ["First separating direction", "Second separating direction"], origin
