"""The nonparametric bootstrap of a mixture."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from mixtura.arrays import Array, Random
from mixtura.backends import Chunk, InMemory
from mixtura.families.distribution import OutputFlags
from mixtura.inference.resampling import RefitError, count_degenerate_components, refit_model
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.search.config import EMConfig


class Resampler:
    """Refits a mixture from its fitted parameters, on samples drawn with replacement."""

    def __init__(
        self, model: MixtureModel, params: MixtureParams, data: InMemory, em_config: EMConfig
    ) -> None:
        self.model = model
        self.params = params
        self.data = data
        self.em_config = em_config
        self.labels = self._predict_shifted_labels(params)
        self.n_degenerate = model.find_degenerate_components(
            params, data.reduce(model.sweep, params).counts
        ).sum()

    def _predict_shifted_labels(self, params: MixtureParams) -> Array:
        """Return each sample's label plus 1, so that noise is 0."""
        chunk = Chunk(self.data.X, None, slice(None))
        return self.model.family.posterior(chunk, *params, OutputFlags(labels=True), hard=True).labels + 1

    def refit_resample(self, rng: Random) -> tuple[MixtureParams, Array]:
        """Return a refit's parameters in the fit's order, and each cluster's Jaccard similarity."""
        data = self.data
        if data.weights is None:
            counts = np.bincount(rng.randint(data.n_rows, size=data.n_rows), minlength=data.n_rows)
        else:
            counts = rng.multinomial(round(data.total_weight), data.weights / data.total_weight)
        indices = np.flatnonzero(counts > 0)
        X = data.X.take(indices, axis=0) if isinstance(data.X, np.ndarray) else data.X[indices]
        resample = InMemory(X, counts[indices].astype(np.float64), n_jobs=1)
        fit = refit_model(self.model, resample, self.params, self.em_config)
        if count_degenerate_components(self.model, fit) > self.n_degenerate:
            raise RefitError("lost a component")
        n_labels = len(self.params.weights) + 1
        pairs = self.labels * n_labels + self._predict_shifted_labels(fit.params)
        contingency = np.bincount(pairs, data.weights, n_labels**2).reshape(n_labels, n_labels)
        unions = (contingency.sum(axis=1)[:, None] + contingency.sum(axis=0) - contingency)[1:, 1:]
        similarities = contingency[1:, 1:] / np.maximum(unions, 1e-300)
        # The added diagonal keeps the order where similarities tie.
        identity, order = linear_sum_assignment(similarities + 1e-9 * np.eye(n_labels - 1), maximize=True)
        params = fit.params if (identity == order).all() else self.model.take(fit.params, order)
        return params, similarities[identity, order]
