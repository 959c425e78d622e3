"""What all estimators share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array, normalize_container
from mixtura.backends.threads import limit_blas_threads
from mixtura.estimators.validation import check_frame_supported
from mixtura.files import Location, written
from mixtura.serialization.archive import write_state
from mixtura.serialization.migrations import migrate_state
from mixtura.serialization.state import FORMAT_VERSION, Shapes, State, check_keys, check_shapes


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


class Saveable(BaseEstimator):
    # The attributes that a file holds. A change to them needs a new format version and a migration.
    _state_keys: ClassVar[tuple[str, ...]] = "n_features_in_", "feature_names_in_"
    # With metadata routing, scikit-learn's own estimators receive sample_weight without a request.
    _auto_request_sample_weight = True

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Reading a signature takes a tenth of a small fit."""
        return super()._get_param_names()

    def _store_arguments(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments as they are, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if value is not self})

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that fails leaves the model as it was, and not new columns beside old parameters."""
        self._validate_params()
        before = dict(vars(self))
        try:
            with limit_blas_threads(), np.errstate(over="ignore", invalid="ignore"):  # the loop reports those
                yield
        except BaseException as error:
            self.__dict__ = before
            if isinstance(error, FloatingPointError):
                cause = "Some rows are impossible under the model, or hold numbers too large to square."
                raise ValueError(f"{error} {cause}") from None
            raise

    def _delete_attributes(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _get_state_shapes(self) -> Shapes:
        """Return the shapes that the attributes which prediction reads must have."""
        return {}

    def to_state(self) -> State:
        """Return the arguments and the fitted attributes as plain data.

        Returns
        -------
        state : State
            What `save` writes. For a subclass, it names the mixtura class that the subclass extends.
        """
        base = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("mixtura."))
        assert issubclass(base, Saveable)
        values = vars(self)
        attributes = {key: values[key] for key in self._state_keys if key in values}
        # A user or a subclass may have added fitted attributes.
        attributes |= {key: values[key] for key in filter(_is_fitted_attribute, values)}
        return State(
            class_name=base.__name__,
            arguments={name: values[name] for name in base._get_param_names() if name in values},
            attributes=attributes,
            unset=[key for key in self._state_keys if key not in attributes],
        )

    @classmethod
    def from_state(cls, state: State, version: int = FORMAT_VERSION) -> Self:
        """Create an estimator from the result of `to_state`.

        Parameters
        ----------
        state : State
            The arguments and the fitted attributes.
        version : int, default=2
            The format version of `state`. An earlier one is migrated.

        Returns
        -------
        estimator : estimator instance
        """
        state = migrate_state(state, version, cls._state_keys)
        check_keys(state, cls._state_keys)
        estimator = cls(**state.arguments)
        if state.attributes:  # an estimator that is an argument of another is unfitted
            estimator._restore_attributes(state)
            check_shapes(vars(estimator), estimator._get_state_shapes())
        return estimator

    def _restore_attributes(self, state: State) -> None:
        self.__dict__.update(
            {key: value for key, value in state.attributes.items() if _is_fitted_attribute(key)}
        )

    def save(self, path: Location | BinaryIO) -> None:
        """Write the fitted model as one file of plain data, which `mixtura.load` opens.

        Parameters
        ----------
        path : str, path-like or binary stream
            The destination. A file is replaced atomically.
        """
        check_is_fitted(self)
        write_state(self.to_state(), path)


class Estimator(Saveable):
    """A model of clusters."""

    _scales_weights = True
    _state_keys = (
        *Saveable._state_keys,
        "weights_",
        "n_samples_",
        "n_iter_",
        "n_batches_",
        "converged_",
        "history_",
        "feature_units_",
        "events_",
    )

    def _find_empty_samples(self, X: Any) -> Array | None:
        """Which of the encoded rows have nothing observed."""
        return None

    def _has_repeated_patterns(self, X: Any, n_rows: int) -> bool:
        """Whether so many rows like these repeat often enough to be worth merging."""
        return False

    def _convert_layout(self, X: Array) -> Array:
        """Return dense `X` in the memory layout with the fastest E step."""
        return X

    def report(self, X: Any, path: Location | None = None, *, covariates: Any = None) -> str:
        """Render a self-contained HTML page that explains the clusters of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        path : str or path-like, default=None
            A file to write the page to.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            For a latent class model that was fitted with covariates.

        Returns
        -------
        page : str
            The HTML.
        """
        from mixtura.report import Context, render

        check_is_fitted(self)
        X = normalize_container(X)
        check_frame_supported(X)
        if covariates is not None and not hasattr(self, "coefficients_"):
            raise ValueError("The model was fitted without covariates.")
        page = render(self, X, Context(covariates=covariates))
        if path is not None:
            with written(path) as stream:
                stream.write(page.encode())
        return page
