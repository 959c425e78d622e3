"""k-means."""

import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from mixtura import em
from mixtura.arrays import Array, Random, is_dask
from mixtura.backends import Backend, Chunk, Cost, InMemory
from mixtura.backends.checkpoint import open_checkpoint
from mixtura.backends.partitions import PartitionedCollection
from mixtura.estimators import large
from mixtura.estimators.base import Estimator
from mixtura.estimators.streaming import compute_retention, record_online_update
from mixtura.estimators.summary import describe_training
from mixtura.estimators.training import Training, prepare_training_data
from mixtura.estimators.validation import (
    AUTO,
    N_JOBS,
    POSITIVE,
    as_matrix,
    check_missing_values,
    fitted,
    get_column_keys,
    row_weights,
)
from mixtura.models.kmeans import (
    CenterShiftCriterion,
    KMeansModel,
    KMeansParams,
    RelativeInertiaCriterion,
    compute_labels,
    compute_mean_variance,
    convert_to_dense,
)
from mixtura.models.seeding import compute_squared_distances, kmeans_plus_plus
from mixtura.reporting import text
from mixtura.reporting.progress import KMeansLogger, KMeansRunRecord
from mixtura.search.config import EMConfig, SearchConfig
from mixtura.search.kmeans import search_centers
from mixtura.serialization.state import Shapes, State


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """k-means clustering. It takes the place of scikit-learn's class of this name.

    Parameters
    ----------
    n_clusters : int
        The number of clusters, K.
    init : "k-means++", "random", array (K, D), or a function of (X, n_clusters, random_state)
        An array fixes the order of the clusters. Otherwise the largest comes first.
    n_init : int or "auto"
        "auto" searches for the best optimum by swaps. A number is that many plain starts.
    max_iter : int
        The most iterations in one run. Under 20, there is one start and no search.
    tol : float or "auto"
        "auto" stops when no label changes, or a step saves under 1e-7 of J. A number is scikit-learn's rule.
    verbose : int
        Whether to print J at each iteration.
    random_state : int, RandomState or None
        The seed of the starts.
    copy_x : bool
        It has no effect, since `X` is never changed.
    algorithm : "lloyd" or "elkan"
        Both give Lloyd's exact result.
    n_jobs : int or None
        Threads. It changes no bit of the result.

    Attributes
    ----------
    cluster_centers_ : array (K, D)
        The mean of each cluster.
    labels_ : array (rows,)
        The cluster of each training row.
    weights_ : array (K,)
        Each cluster's share of the rows.
    inertia_ : float
        J, the sum of the rows' squared distances to their centers.
    history_ : array
        J after the first assignment, then after each update and each assignment in turn.
    events_ : list of str
        What the fit had to do.
    converged_ : bool
        Whether it stopped before `max_iter`.
    n_samples_ : float
        The rows' total weight.
    n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [POSITIVE],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [POSITIVE, AUTO],
        "max_iter": [POSITIVE],
        "tol": [Interval(Real, 0, None, closed="left"), AUTO],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "n_jobs": N_JOBS,
    }

    _scales_weights = False
    _state_keys = (*Estimator._state_keys, "cluster_centers_", "labels_", "inertia_")

    cluster_centers_: Array
    weights_: Array
    events_: list[str]

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _encode(self, X: Any, reset: bool) -> Any:
        X = as_matrix(self, X, reset, accept_sparse="csr")
        check_missing_values(self, X, allowed=False)
        return self._convert_layout(X) if reset and not sparse.issparse(X) else X

    def _convert_layout(self, X: Array) -> Array:
        return np.ascontiguousarray(X)

    def _get_max_components(self) -> int:
        return self.n_clusters

    def to_state(self) -> State:
        """Return the arguments and the fitted attributes as plain data, without out-of-core `labels_`."""
        state = super().to_state()
        if "labels_" in state.attributes and type(self.labels_) is not np.ndarray:
            del state.attributes["labels_"]
            state.unset.append("labels_")
        return state

    def _get_state_shapes(self) -> Shapes:
        n_features = vars(self).get("n_features_in_") or np.shape(self.cluster_centers_)[-1]
        return {"cluster_centers_": (len(self.cluster_centers_), n_features)}

    def __getstate__(self) -> dict[str, Any]:
        """Omit lazy `labels_`, whose Dask graph holds the training samples."""
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "labels_" or not is_dask(value)}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:
        """Compute the k-means clustering.

        Parameters
        ----------
        X : array-like, sparse matrix, memory map, path, Scan or Dask collection
            The training samples, of shape (n_samples, n_features).
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A sample of weight w counts as w samples. A str names a column of a file or a Dask frame.
        checkpoint : str or path-like, default=None
            A file to save progress to. If it exists, the fit resumes from it.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with self._fitting():
            self._delete_attributes("labels_", "n_batches_", "feature_units_")
            rows = prepare_training_data(self, X, sample_weight, merge=isinstance(self.init, str))
            with open_checkpoint(rows.data, checkpoint, self.random_state) as (data, seed):
                self._fit(rows, data, check_random_state(seed))
            if rows.encoded is not None:
                self.labels_ = self._labels(rows.encoded)
            elif not (
                getattr(rows.data, "has_weights", True) or isinstance(X, PartitionedCollection) or is_dask(X)
            ):
                centers = KMeansModel.from_data(rows.known).create(self.cluster_centers_)
                self.labels_ = rows.data.map(compute_labels, centers)  # a file is not parsed again
            elif not isinstance(X, PartitionedCollection):
                self.labels_ = self.predict(large.drop_weight_column(X, sample_weight))
        if not self.weights_.all():
            warnings.warn(self.events_[-1], ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, forgetting: float = 0.0
    ) -> Self:
        """Update the centers with one batch (mini-batch k-means).

        The first batch gets a full `fit`. `labels_` and `inertia_` are those of the last batch.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        forgetting : float, default=0.0
            The fraction by which each batch reduces the weight of all earlier batches.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        retention = compute_retention(forgetting)
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        if large.partial_fit_partitions(self, X, sample_weight, forgetting):
            return self
        n_fitted_clusters = len(self.cluster_centers_)
        if self.n_clusters != n_fitted_clusters:
            raise ValueError(
                f"partial_fit cannot change n_clusters from {n_fitted_clusters} to {self.n_clusters}. "
                "Call fit."
            )
        X = self._encode(X, reset=False)
        model, centers, data = self._prepare(X, row_weights(sample_weight, X.shape[0]))
        stats = data.reduce(model.sweep, centers, cost=model.cost(centers))
        counts = retention * getattr(self, "n_samples_", 0.0) * self.weights_ + stats.counts
        points = centers.centers + stats.residual_sums / np.where(counts > 0, counts, np.inf)[:, None]
        self.cluster_centers_ = points.astype(self.cluster_centers_.dtype)
        self.weights_, self.n_samples_ = counts / counts.sum(), float(counts.sum())
        self.labels_, self.inertia_ = self._labels(X), self._error(X, sample_weight)
        record_online_update(self)
        return self

    def _fit(self, rows: Training, data: Backend, random: Random) -> None:
        if (n_rows := rows.n_rows if rows.encoded is None else rows.encoded.shape[0]) < self.n_clusters:
            raise ValueError(f"n_samples={n_rows} should be >= n_clusters={self.n_clusters}.")
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        given = not isinstance(self.init, str) and not callable(self.init)
        if given and self.n_init not in ("auto", 1):
            message = "Explicit initial center position passed: performing only one init in KMeans instead of"
            warnings.warn(f"{message} n_init={self.n_init}.", RuntimeWarning, stacklevel=3)
        model, searching, tolerance = (
            KMeansModel.from_data(data, rows.known),
            self.n_init == "auto" and not given and self.max_iter >= SearchConfig.min_search_iterations,
            0.0,
        )
        if not isinstance(self.tol, str) and self.tol:  # scikit-learn's variance takes no account of weights
            plain = KMeansModel.from_data(
                rows.data if rows.encoded is None else InMemory(rows.encoded, None, self.n_jobs), rows.known
            )
            tolerance = self.tol * compute_mean_variance(plain, convert_to_dense(rows.known.X[:1]))
        stop = (
            RelativeInertiaCriterion(1e-7) if isinstance(self.tol, str) else CenterShiftCriterion(tolerance)
        )
        with KMeansLogger(bool(self.verbose), tolerance) as log:
            em_config = EMConfig(self.max_iter, accelerate=False, decrease_tolerance=None, callback=log)
            starts = self._starts(model, data, rows.known.X.shape[1], random)
            if searching:
                initial_centers = None if self.init == "k-means++" else next(starts)
                starts = iter(
                    [
                        search_centers(
                            data, self.n_clusters, em_config=em_config, rng=random, start=initial_centers
                        )
                    ]
                )
            n_starts = 1 if self.n_init == "auto" or given else int(self.n_init)
            runs = (
                (em_config.run_em(model, data, next(starts), stop=stop), log.record) for _ in range(n_starts)
            )
            fit, run = max(runs, key=lambda pair: pair[0].objective)
        order = np.arange(self.n_clusters) if given else np.argsort(-fit.stats.counts, kind="stable")
        self.cluster_centers_ = fit.params.centers[order].astype(model.dtype)
        self._set_fit_attributes(fit, run, fit.stats.counts[order])

    def _starts(self, model: KMeansModel, rows: Backend, D: int, random: Random) -> Iterator[KMeansParams]:
        K = self.n_clusters
        if isinstance(self.init, str) or callable(self.init):
            data = (
                rows.load_all()
                if isinstance(getattr(rows, "data", rows), InMemory)
                else rows.sample(max(100_000, 100 * K), random)
            )
        while True:
            if isinstance(self.init, str) and self.init == "random":
                probabilities = (
                    np.ones(data.n_rows) if data.weights is None else data.weights
                ) / data.total_weight
                points = convert_to_dense(
                    data.X[random.choice(data.n_rows, K, replace=data.n_rows < K, p=probabilities)]
                )
            elif isinstance(self.init, str):
                points = convert_to_dense(data.X[kmeans_plus_plus(data, K, random)])
            else:
                points = self.init(data.X, K, random_state=random) if callable(self.init) else self.init
                plain = type(points) is np.ndarray and points.ndim == 2 and points.dtype.kind == "f"
                if not (plain and np.isfinite(points).all()):
                    points = check_array(points, accept_sparse=True, input_name="init")
                points = convert_to_dense(points)
            for size, expected, what in zip(
                points.shape, (K, D), ("clusters", "features of the data"), strict=True
            ):
                if size != expected:
                    raise ValueError(
                        f"The shape of the initial centers {points.shape} does not match the number of "
                        f"{what} {expected}."
                    )
            yield model.create(points)

    def _set_fit_attributes(self, fit: em.Fit, run: KMeansRunRecord, counts: Array) -> None:
        self.weights_, self.n_samples_ = counts / counts.sum(), float(counts.sum())
        self.inertia_, self.converged_ = 0.0 - fit.objective, fit.status == em.Status.CONVERGED
        # scikit-learn counts the iteration that finds the labels unchanged, unless the centers stood still.
        self.n_iter_ = min(fit.n_iter + (run.has_stable_labels and run.exceeds_tolerance), self.max_iter)
        assigned = 0.0 - np.array(fit.history)
        updated = np.maximum(assigned[:-1] - run.inertia_decreases[1:], assigned[1:])
        self.history_ = np.append(np.column_stack([assigned[:-1], updated]), self.inertia_)
        self.events_ = []
        if not counts.all():
            self.events_.append(
                f"Number of distinct clusters ({np.count_nonzero(counts)}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X."
            )
        elif run.n_empty_iterations:
            self.events_.append(
                f"Moved an empty cluster to a far row in {text.count(run.n_empty_iterations, 'iteration')}."
            )

    def _get_centers(self, X: Any) -> Array:
        return fitted(self, "cluster_centers_", (len(self.cluster_centers_), X.shape[1]))

    def _prepare(self, X: Any, weights: Array | None = None) -> tuple[KMeansModel, KMeansParams, InMemory]:
        data = InMemory(X, weights, self.n_jobs)
        model = KMeansModel.from_data(data)
        return model, model.create(self._get_centers(X)), data

    def _labels(self, X: Any) -> Array:
        """Dense cells are looked at only if the result is suspect, since that takes as long as the labels."""
        if X.shape[0] == 1:
            with np.errstate(all="ignore"):
                differences = self._get_centers(X) - convert_to_dense(X)
                distances = np.vecdot(differences, differences)
            if distances[best := distances.argmin()] < np.inf:
                return np.array([best], np.int32)
        model, centers, data = self._prepare(X)
        labels = data.map(compute_labels, centers, cost=model.cost(centers))
        if sparse.issparse(X) or labels.min() < 0:
            check_missing_values(self, X, allowed=False)
            return labels.clip(0)
        return labels

    def _outside(self, method: str, X: Any, dtype: Any = None) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        width = None if dtype else len(self.cluster_centers_)
        return large.predict_partitions(
            self, method, X, width, dtype or np.asarray(self.cluster_centers_).dtype
        )

    def predict(self, X: Any) -> Array:
        """Predict the cluster of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The index of each sample's nearest center.
        """
        outside = self._outside("predict", X, np.int32)
        return self._labels(as_matrix(self, X, False, accept_sparse="csr")) if outside is None else outside

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model and return `labels_`.

        Parameters
        ----------
        X : array-like, sparse matrix, memory map, path, Scan or Dask collection
            The training samples, of shape (n_samples, n_features).
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A sample of weight w counts as w samples. A str names a column of a file or a Dask frame.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The index of each sample's nearest center.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> Array:
        """Transform the samples to their distances from the centers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            The Euclidean distance to each center.
        """
        if (outside := self._outside("transform", X)) is not None:
            return outside
        centers = self._get_centers(X := self._encode(X, reset=False))
        dtype, centers = np.result_type(X.dtype, centers), centers.astype(np.float64, copy=False)

        def distances(chunk: Chunk) -> Array:
            squares = compute_squared_distances(chunk.X.astype(dtype, copy=False), centers)
            return np.sqrt(squares, out=squares).T.astype(dtype, copy=False)

        cost = Cost(len(centers) * 3 + centers.size / 10)
        if sparse.issparse(X):  # whose chunks are copies
            cost = Cost(len(centers) * (3 + X.nnz / X.shape[0] / 3), 3.0 * centers.size + 2 * X.nnz)
        return InMemory(X, None, self.n_jobs).map(distances, cost=cost)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model and transform `X`.

        Parameters
        ----------
        X : array-like, sparse matrix, memory map, path, Scan or Dask collection
            The training samples, of shape (n_samples, n_features).
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A sample of weight w counts as w samples. A str names a column of a file or a Dask frame.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            The Euclidean distance to each center.
        """
        return self.fit(X, sample_weight=sample_weight).transform(large.drop_weight_column(X, sample_weight))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the negative k-means objective, -J.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.

        Returns
        -------
        score : float
            The negative sum of squared distances to the nearest centers.
        """
        check_is_fitted(self)
        return -float(large.sum_over_partitions(self, "_total_error", X, sample_weight))

    def _total_error(self, X: Any, sample_weight: Any) -> float:
        error = self._error(X := as_matrix(self, X, False, accept_sparse="csr"), sample_weight)
        if sparse.issparse(X) or not np.isfinite(error):
            check_missing_values(self, X, allowed=False)
        return error

    def _error(self, X: Any, sample_weight: Any) -> float:
        model, centers, data = self._prepare(X, row_weights(sample_weight, X.shape[0]))
        return -float(data.reduce(model.sweep, centers, cost=model.cost(centers)).objective)

    def _get_locations(self) -> Array:
        return self.cluster_centers_

    def _format_heading(self) -> str:
        return f"k-means with {text.count(len(self.weights_), 'cluster')}"

    def summary(self) -> str:
        """Describe the fit and its centers.

        Returns
        -------
        summary : str
            A plain-text description.
        """
        check_is_fitted(self)
        head = f"{self._format_heading()}\n{describe_training(self)}"
        head += f"\nSum of squared distances (J) {self.inertia_:.7g}"
        lines = [
            [text.label(column), *(text.figure(value, np.ptp(values) / 10) for value in values)]
            for column, values in zip(get_column_keys(self), self.cluster_centers_.T, strict=True)
        ]
        return text.document([head, text.component_table("cluster", self.weights_, lines)], self.events_)
