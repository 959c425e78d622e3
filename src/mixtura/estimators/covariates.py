"""Latent class regression: covariates that predict each row's class."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.special import entr

from mixtura import em
from mixtura.arrays import Array, check_unique_names, is_frame, is_series, normalize_container
from mixtura.backends import Cost, InMemory
from mixtura.estimators.cells import Categories, as_categories, read_columns, subsample_long_table
from mixtura.estimators.mixture import BaseMixture, Guide
from mixtura.estimators.training import Training, select_usable_rows
from mixtura.estimators.validation import check_frame_supported, row_weights
from mixtura.limits import MAX_COVARIATE_CATEGORIES
from mixtura.models.concomitant import ConcomitantModel, ConcomitantParams
from mixtura.models.criteria import compute_penalty
from mixtura.models.mixture import MixtureParams, MixtureStats
from mixtura.search.config import EMConfig, get_default_tolerance
from mixtura.search.fitter import FitResult, MixtureFitter

Levels = dict[Any, list[Any] | None]  # each covariate's categories, if it has any


def _as_table(covariates: Any) -> Any:
    covariates = normalize_container(covariates)
    check_frame_supported(covariates)
    if is_series(covariates):
        return covariates.to_frame()
    if not is_frame(covariates) and np.ndim(covariates) == 1:
        return np.asarray(covariates)[:, None]
    return covariates


def _named(covariates: Any) -> dict[Any, Array | Categories]:
    table = _as_table(covariates)
    columns = read_columns(table)
    names = list(table.columns if is_frame(table) else range(len(columns)))
    check_unique_names(names, "covariates")
    return dict(zip(names, columns, strict=True))


def learn_levels(covariates: Any) -> Levels:
    """Return the categories of each covariate, or None for a numeric one."""
    if (subsample := subsample_long_table(_as_table(covariates))) is not None:
        learn_levels(subsample)
    levels = {
        key: column.labels if isinstance(column, Categories) else None
        for key, column in _named(covariates).items()
    }
    for key, categories in levels.items():
        if categories is not None and len(categories) > MAX_COVARIATE_CATEGORIES:
            raise ValueError(
                f"The covariate {key!r} has more than the limit of {MAX_COVARIATE_CATEGORIES:,} categories. "
                "Remove it if it is an identifier, or merge its rare categories."
            )
    return levels


def design(covariates: Any, levels: Levels, n_rows: int) -> tuple[Array, list[str]]:
    """Ones, numbers as they are, and an indicator for each category but the first; and their names."""
    columns = _named(covariates)
    terms = [("intercept", np.ones(n_rows))]  # not a dict, because a covariate's name may repeat a term's
    if not levels.keys() <= columns.keys():
        if len(columns) != len(levels) or all(isinstance(key, str) for key in [*columns, *levels]):
            raise ValueError(f"The covariates must be {list(levels)}, but are {list(columns)}.")
        columns = dict(zip(levels, columns.values(), strict=True))
    for key, known in levels.items():
        values_or_categories = columns[key]
        name = key if isinstance(key, str) and key != "intercept" else f"covariate {key}"
        if known is None and isinstance(values_or_categories, Categories):
            raise ValueError(
                f"The covariate {key!r} must hold numbers, but has {values_or_categories.labels[0]!r}."
            )
        if known is not None:
            codes, labels = as_categories(values_or_categories)
            indices = {label: index for index, label in enumerate(known)}
            if unseen := [label for label in labels if label not in indices]:
                raise ValueError(
                    f"The covariate {key!r} has the value {unseen[0]!r}, which the fit did not see."
                )
            values_or_categories = np.array([*map(indices.get, labels), np.nan])[codes]
        if len(values := np.asarray(values_or_categories, np.float64)) != n_rows:
            raise ValueError(f"covariates has {len(values)} rows, but X has {n_rows}.")
        if not (finite := np.isfinite(values)).all():
            raise ValueError(
                f"The covariate {key!r} is missing or infinite in row {finite.argmin()}. Drop or fill it."
            )
        if known is None:
            terms.append((name, values))
        else:
            terms += [
                (f"{name} = {label}", (values == index).astype(np.float64))
                for index, label in enumerate(known[1:], 1)
            ]
    return np.column_stack([values for _, values in terms]), [name for name, _ in terms]


def regress(
    family: Any, rows: InMemory, Z: Array, starts: Iterable[MixtureParams], em_config: EMConfig, by_size: bool
) -> tuple[em.Fit, Array, Array, float]:
    """The best fit as an ordinary mixture's, its coefficients, their standard errors, and its entropy."""
    weights = np.ones(len(Z)) if rows.weights is None else rows.weights
    centers, scales = Z.mean(axis=0), Z.std(axis=0)
    centers[0], scales[0] = 0, 1
    if not scales.all() or np.linalg.matrix_rank(standard := (Z - centers) / scales, rtol=1e-9) < Z.shape[1]:
        raise ValueError(
            "A covariate is constant, or follows from the others, so its coefficient has no value."
        )
    model, fits = ConcomitantModel(family, standard, weights), []
    for start in starts:
        coefficients = np.zeros((Z.shape[1], len(start.weights)))
        coefficients[0] = np.log(start.weights / start.weights[0])
        gain = (em_config.tol if em_config.tol is not None else get_default_tolerance(0)) * rows.total_weight
        fits.append(
            em_config.run_em(
                model, rows, ConcomitantParams(coefficients, start.components), stop=em.RemainingGain(gain)
            )
        )
    fit = max(fits, key=lambda each: each.objective)
    counts, (P, K) = fit.stats.design_products[0], fit.params.coefficients.shape
    order = np.argsort(-counts, kind="stable") if by_size else np.arange(K)
    coefficients = fit.params.coefficients[:, order]
    params = ConcomitantParams(coefficients - coefficients[:, :1], family.take(fit.params.components, order))
    values, axes = np.linalg.eigh(rows.reduce(model.compute_information, params, cost=Cost(5e4)))
    back, flat = np.diag(1 / scales), values <= 1e-10 * values[-1]
    back[0, 1:] = -centers[1:] / scales[1:]
    loadings = (back @ axes[: (K - 1) * P].reshape(K - 1, P, -1)) ** 2  # (classes but the first, terms, axes)
    # A coefficient that moves along an axis on which the likelihood is flat has no finite error.
    bounded = loadings[..., flat].sum(axis=2) < 1e-4 * loadings.sum(axis=2)
    errors = np.where(bounded, np.sqrt(loadings[..., ~flat] @ (1 / values[~flat])), np.inf)
    errors = np.pad(errors.T, ((0, 0), (1, 0)))
    responsibilities = rows.map(lambda chunk: model.compute_posterior(chunk, params)[1])
    mixture = MixtureParams(counts[order] / counts.sum(), params.components)
    plain = fit._replace(params=mixture, stats=MixtureStats(fit.objective, counts[order], None))
    return plain, back @ params.coefficients, errors, float(weights @ entr(responsibilities).sum(axis=1))


class Covariates(BaseMixture):
    """Without `covariates`, predictions take the classes' average shares for their prior probabilities."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        covariates: Any = None,
        labels: Any = None,
        start_labels: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fit the latent class model by EM.

        Parameters
        ----------
        X : array-like, memory map, path, Scan or Dask collection
            The training samples, of shape (n_samples, n_features). NaN is a missing value.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A sample of weight w counts as w samples. A str names a column of a file or a Dask frame.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            Variables that predict each sample's class.
        labels : array-like of shape (n_samples,), default=None
            The component of each sample, or -1 or None if it is unknown. `classes_` names the components.
        start_labels : array-like of shape (n_samples,), default=None
            An initial partition. The components follow the order of its sorted labels.
        checkpoint : str or path-like, default=None
            A file to save progress to. If it exists, the fit resumes from it.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if covariates is None:
            return super().fit(
                X, y, sample_weight, labels=labels, start_labels=start_labels, checkpoint=checkpoint
            )
        if labels is not None or self._get_fixed_names() or self.trace or self.assignment == "hard":
            raise ValueError("covariates do not go with labels, fixed, trace or hard assignment.")
        self._run(
            X, sample_weight, start_labels, checkpoint, partial(self._create_concomitant_step, covariates)
        )
        K = len(self.weights_)
        extra, self.entropy_ = self._n_slopes(), self.__dict__.pop("_entropy")
        self.n_parameters_ += extra
        self.bic_ += compute_penalty("bic", extra, self.n_samples_)
        self.relative_entropy_ = 1 - self.entropy_ / (self.n_samples_ * np.log(K))
        if (endless := np.isinf(self.standard_errors_).any(axis=1)).any():
            self.events_.append(
                f"The data do not bound the coefficient of {list(compress(self.terms_, endless))[-1]}: a "
                "covariate separates the classes, or the model is not identified."
            )
            warnings.warn(self.events_[-1], UserWarning, stacklevel=2)
        return self

    def _count_parameters(self) -> int:
        return super()._count_parameters() + self._n_slopes()

    def _n_slopes(self) -> int:
        return self.coefficients_[1:, 1:].size if hasattr(self, "coefficients_") else 0

    def _create_concomitant_step(self, covariates: Any, rows: Training) -> Guide:
        (data, usable_mask), self.covariates_ = rows.unmerged("covariates"), learn_levels(covariates)
        Z, self.terms_ = design(covariates, self.covariates_, len(usable_mask))

        def guide(result: FitResult, fitter: MixtureFitter, ordered: bool) -> FitResult:
            if (K := len(result.fit.params.weights)) == 1:
                raise ValueError("The model has one class, so covariates have nothing to predict.")
            searching = self.n_init == "auto" and not ordered and data.n_rows < 20_000
            starts = [result.fit.params, *(fitter.draw_start(result.model, K) for _ in range(3 * searching))]
            fit, self.coefficients_, self.standard_errors_, self._entropy = regress(
                result.model.family, data, Z[usable_mask], starts, fitter.em_config, not ordered
            )
            return replace(result, fit=fit)

        return guide

    def _predict_all(self, X: Any, covariates: Any = None) -> tuple[Array, ...]:
        if covariates is None:
            return super()._predict_all(X)
        plain: Any
        plain, params, data = self._prepare(X)
        if not hasattr(self, "coefficients_"):
            raise ValueError("The model was fitted without covariates.")
        model = ConcomitantModel(
            plain.family, design(covariates, self.covariates_, data.n_rows)[0], np.empty(0)
        )
        concomitant_params = ConcomitantParams(self.coefficients_, params.components)
        densities, responsibilities, _ = data.map(
            model.compute_posterior, concomitant_params, cost=model.cost(concomitant_params)
        )
        return densities, responsibilities.argmax(axis=1), responsibilities

    def predict(self, X: Any, covariates: Any = None) -> Array:
        """Predict the most probable component of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            The covariates of each sample. If None, the prior is `weights_`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The component index of each sample.
        """
        return super().predict(X) if covariates is None else self._predict_all(X, covariates)[1]

    def predict_proba(self, X: Any, covariates: Any = None) -> Array:
        """Compute the responsibilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            The covariates of each sample. If None, the prior is `weights_`.

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
            The posterior probability of each component.
        """
        return super().predict_proba(X) if covariates is None else self._predict_all(X, covariates)[2]

    def score_samples(self, X: Any, covariates: Any = None) -> Array:
        """Compute the log-density of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            The covariates of each sample. If None, the prior is `weights_`.

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
            The log-density of each sample's observed values.
        """
        return super().score_samples(X) if covariates is None else self._predict_all(X, covariates)[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            The covariates of each sample. If None, the prior is `weights_`.

        Returns
        -------
        score : float
            The weighted mean log-density.
        """
        if covariates is None:
            return super().score(X, y, sample_weight)
        log_densities = self.score_samples(X, covariates)
        return float(np.average(log_densities, weights=row_weights(sample_weight, len(log_densities))))

    def bic(self, X: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """Compute the Bayesian information criterion, -2 ln L + p ln N.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            Required if the model was fitted with covariates.

        Returns
        -------
        bic : float
            Lower is better.
        """
        return self._evaluate_criterion("bic", X, sample_weight=sample_weight, covariates=covariates)

    def aic(self, X: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """Compute Akaike's information criterion, -2 ln L + 2 p.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            Required if the model was fitted with covariates.

        Returns
        -------
        aic : float
            Lower is better.
        """
        return self._evaluate_criterion("aic", X, sample_weight=sample_weight, covariates=covariates)

    def icl(self, X: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """Compute the integrated completed likelihood criterion.

        It is BIC plus -2 ln of each sample's highest responsibility, which penalizes overlap.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            Required if the model was fitted with covariates.

        Returns
        -------
        icl : float
            Lower is better.
        """
        return self._evaluate_criterion("icl", X, sample_weight=sample_weight, covariates=covariates)

    def _evaluate_criterion(self, criterion: str, X: Any, *, sample_weight: Any, covariates: Any) -> float:
        if covariates is None and hasattr(self, "coefficients_"):
            raise ValueError(
                f"The model was fitted with covariates, so {criterion} requires them: "
                f"call {criterion}(X, covariates=...)."
            )
        if covariates is None:
            return self._compute_penalized_likelihood(X, sample_weight, criterion)
        log_densities, _, responsibilities = self._predict_all(X, covariates)
        if criterion == "icl":
            log_densities = log_densities + np.log(responsibilities.max(axis=1))
        weights = row_weights(sample_weight, len(log_densities))
        weights = np.ones(len(log_densities)) if weights is None else weights
        _, weights, usable, _ = select_usable_rows(self, self._encode(X, reset=False), weights)
        assert weights is not None
        likelihood = float(weights @ log_densities[usable])
        return self._compute_criterion(criterion, likelihood, weights.sum(), len(weights))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Array:
        """Fit the model and predict each sample's component. A sample with a known label keeps it.

        Parameters
        ----------
        X : array-like, memory map, path, Scan or Dask collection
            The training samples, of shape (n_samples, n_features). NaN is a missing value.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A sample of weight w counts as w samples. A str names a column of a file or a Dask frame.
        **options : dict
            Keyword arguments of `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The component index of each sample.
        """
        if (covariates := options.get("covariates")) is None:
            return super().fit_predict(X, y, sample_weight, **options)
        return self.fit(X, y, sample_weight, **options).predict(X, covariates)

    def _format_inference_tables(self) -> Iterator[tuple[str, list[list[Any]], int]]:
        if hasattr(self, "coefficients_"):
            lines = zip(self.terms_, self.coefficients_[:, 1:], self.standard_errors_[:, 1:], strict=True)
            rows = [
                [name, *map("{:.4g} ({:.3g})".format, estimates, errors, strict=True)]
                for name, estimates, errors in lines
            ]
            yield (
                "Log odds against class 0 (standard error)",
                [["class", *range(1, len(self.weights_))], *rows],
                1,
            )
        yield from super()._format_inference_tables()
