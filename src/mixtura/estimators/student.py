"""The mixture of Student's t distributions."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval

from mixtura.arrays import Array
from mixtura.estimators.covariances import candidates
from mixtura.estimators.gaussian import GaussianMixture
from mixtura.estimators.validation import AUTO, check_missing_values
from mixtura.families.robust import RobustParams, StudentTFamily
from mixtura.serialization.state import Shapes


class StudentMixture(GaussianMixture):
    """A mixture of Student's t distributions, whose heavy tails keep outliers from dragging the means.

    It takes no missing values. The other arguments in its signature mean what they do for `GaussianMixture`,
    whose attributes it has. `covariances_` holds the scale matrices.

    Parameters
    ----------
    dof : float or "auto"
        The degrees of freedom ν, which all components share. "auto" estimates them, from 1 to 300.

    Attributes
    ----------
    dof_ : float
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GaussianMixture._parameter_constraints,
        "dof": [Interval(Real, 0, None, closed="neither"), AUTO],
    }
    dof_: float
    _state_keys = (*GaussianMixture._state_keys, "dof_")
    _title = "Student-t mixture"
    noise, n_factors, skip_tol = False, 1, 0.0

    def __init__(
        self,
        n_components: Any = 1,
        *,
        covariance_type: Any = "full",
        dof: float | str = "auto",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        criterion: str = "bic",
        accelerate: bool = True,
        assignment: str = "soft",
        fixed: Any = None,
        trace: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    def _get_state_shapes(self) -> Shapes:
        return super()._get_state_shapes() | {"dof_": ()}

    def _supports_partial_fit(self) -> bool:
        return False

    def _encode(self, X: Any, reset: bool) -> Array:
        check_missing_values(self, X := super()._encode(X, reset), allowed=False)
        return X

    def _create_families(self, X: Array, weights: Array | None) -> Mapping[str, Any]:
        if "factor" in candidates(self.covariance_type, X.shape[1]):
            raise ValueError("A Student-t mixture has no 'factor' structure.")
        return super()._create_families(X, weights)

    def _make_unfitted_copy(self, noise: bool) -> GaussianMixture:
        model = StudentMixture(
            len(self.weights_), dof=self.dof_, random_state=self.random_state, n_jobs=self.n_jobs
        )
        model.dof_ = self.dof_
        return model

    def _wrap_family(self, family: Any) -> Any:
        dof = self._get_fit_param("dof")
        return StudentTFamily(family, 8.0) if dof == "auto" else StudentTFamily(family, dof, is_fixed=True)

    def _shared(self) -> dict[str, float]:
        return {"dof": self.dof_}

    def _set_components(self, name: str, family: Any, components: RobustParams) -> None:
        super()._set_components(name, family, components)
        self.dof_ = float(components.value)

    def _sample_components(self, labels: Array, random: np.random.Generator) -> Array:
        rows, means = super()._sample_components(labels, random), self.means_[labels]
        scales = np.sqrt(self.dof_ / random.chisquare(self.dof_, (len(labels), 1)))
        return (means + (rows - means) * scales).astype(rows.dtype)

    def _compute_latent_scale_weights(self, X: Any) -> Array:
        """The weight (rows, K) that each row has in each mean, which falls with its distance."""
        model, (_, gaussians), data = self._get_inlier_model()._prepare(X)
        squares = 2 * (gaussians.constants - model.family.log_prob(data.X, gaussians))
        return (self.dof_ + self.n_features_in_) / (self.dof_ + squares)

    def _format_component_rows(self) -> list[list[str]]:
        return [
            [name.removesuffix("sd)") + "scale)", *cells] for name, *cells in super()._format_component_rows()
        ]

    def _list_statistics(self) -> list[str]:
        return [*super()._list_statistics(), f"Degrees of freedom {self.dof_:.3g}"]

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any, **arguments: Any) -> Any:
        """Create a fitted model from its parameters, for a numeric `dof` in `arguments`.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing proportions.
        means : array-like of shape (n_components, n_features)
            The mean of each component.
        covariances : array-like
            The covariances, in the shape of `covariances_`. The shape sets `covariance_type` unless that is
            passed.
        **arguments : dict
            Arguments of the constructor.

        Returns
        -------
        model : estimator
            A fitted estimator.
        """
        if not isinstance(arguments.get("dof"), Real):
            raise ValueError("from_parameters needs a number for dof.")
        model = super().from_parameters(weights, means, covariances, **arguments)
        model.dof_ = float(arguments["dof"])
        return model
