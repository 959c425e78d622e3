"""The result of a registration, in the units of the input."""

from dataclasses import dataclass
from os import PathLike
from typing import BinaryIO, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from mixtura.arrays import Array
from mixtura.registration.displacement import DisplacementField, GaussianKernelBasis
from mixtura.registration.transforms import compute_nearest_rotation, make_transform
from mixtura.serialization.archive import write_state
from mixtura.serialization.state import FORMAT_VERSION, State

_STATE_KEYS = (
    "kind",
    "matrix",
    "translation",
    "matches",
    "match_probability",
    "sigma",
    "outliers",
    "poor",
    "converged",
    "history",
    "field",
)


class PoorFitWarning(UserWarning):
    """Warning that the transformed source does not fit the target. `Registration.poor` gives the reason."""


class FieldState(TypedDict):
    """A displacement field as plain data. The keys are part of the file format."""

    anchors: Array  # `GaussianKernelBasis.pivot_points`
    factor: Array  # `GaussianKernelBasis.cholesky_factor`
    width: float  # `GaussianKernelBasis.kernel_width`
    origin: Array  # The basis is evaluated at (p - origin) / unit.
    unit: float
    bends: Array  # `DisplacementField.coefficients`, in the target's units


@dataclass(repr=False, eq=False)
class Registration:
    """A fitted transform and its point correspondences, as returned by `register`.

    Attributes
    ----------
    kind : {"rigid", "similarity", "affine", "nonrigid"}
        The transform type.
    matrix : ndarray of shape (n_dimensions, n_dimensions)
        The linear part. A point `p` maps to `p @ matrix.T + translation`, plus the displacement field.
    translation : ndarray of shape (n_dimensions,)
        The translation, in the target's units.
    matches : ndarray of shape (n_source_points,)
        The index of each source point's match in the target, or -1 if it has none.
    match_probability : ndarray of shape (n_source_points,)
        The posterior probability that each source point generated its match, or 0 if it has none.
    sigma : float
        The standard deviation of the mixture components, in the target's units.
    outliers : float
        The fraction of the target that is assigned to the uniform outlier component.
    poor : str or None
        The reason why the fit is unreliable, or None if it passed the quality checks.
    converged : bool
        Whether the last EM run converged.
    history : ndarray of shape (n_iter + 1,)
        The objective of the last EM run, initially and after each iteration.
    field : dict or None
        The displacement field of a non-rigid fit, which `transform` evaluates. None for other types.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura.registration import register
    >>> source = np.random.default_rng(0).random((50, 2))
    >>> fit = register(source, 2 * source + [3, 4], "similarity")
    >>> round(fit.scale, 3)
    2.0
    >>> fit.transform([1, 1]).round(3)
    array([5., 6.])
    """

    kind: str
    matrix: Array
    translation: Array
    matches: Array
    match_probability: Array
    sigma: float
    outliers: float
    poor: str | None
    converged: bool
    history: Array
    field: FieldState | None = None

    @property
    def scale(self) -> float:
        """The scale factor. For an affine fit, the geometric mean of the singular values of `matrix`."""
        return make_transform(self.kind).compute_scale(self.matrix)

    @property
    def rotation(self) -> Array:
        """The rotation for which `matrix` is `scale * rotation`. For an affine fit, the nearest rotation."""
        return compute_nearest_rotation(self.matrix)

    @property
    def n_iter(self) -> int:
        """The number of iterations in the last EM run."""
        return len(self.history) - 1

    def transform(self, points: ArrayLike) -> Array:
        """Apply the fitted transform.

        Parameters
        ----------
        points : array-like of shape (n_points, n_dimensions) or (n_dimensions,)
            Any points in the source's coordinate system.

        Returns
        -------
        transformed : ndarray of the same shape as `points`
            The points in the target's coordinate system.
        """
        points = np.asarray(points, np.float64)
        D = len(self.matrix)
        if points.ndim not in (1, 2) or points.shape[-1] != D:
            raise ValueError(f"points must have shape (n_points, {D}) or ({D},), got {points.shape}.")
        transformed = points @ self.matrix.T + self.translation
        if (state := self.field) is not None:
            basis = GaussianKernelBasis(state["anchors"], state["factor"], state["width"])
            normalized = (points - state["origin"]) / state["unit"]
            displacements = DisplacementField(basis, state["bends"]).evaluate(normalized.reshape(-1, D))
            transformed += displacements.reshape(transformed.shape)
        return transformed

    def save(self, path: str | PathLike[str] | BinaryIO) -> None:
        """Write the fit as one file of plain data, which `mixtura.load` reads.

        Parameters
        ----------
        path : str, path-like or binary file object
            The destination.
        """
        write_state(self.to_state(), path)

    def to_state(self) -> State:
        """Return the fit as plain data."""
        return State("Registration", {key: vars(self)[key] for key in _STATE_KEYS}, {})

    @classmethod
    def from_state(cls, state: State, version: int = FORMAT_VERSION) -> Self:
        """Create a fit from the result of `to_state`. Every format `version` stores the same keys."""
        if missing_keys := [key for key in _STATE_KEYS if key not in state.arguments]:
            raise ValueError(f"{missing_keys[0]} is missing.")
        return cls(**state.arguments)

    def summary(self) -> str:
        """Format the fit as text.

        Returns
        -------
        summary : str
            The convergence status, the transform, the match count, `sigma`, `outliers` and `poor`.
        """
        angle = np.degrees(np.abs(np.angle(np.linalg.eigvals(self.rotation))).max())
        status = "converged" if self.converged else "not converged"
        lines = [
            f"{make_transform(self.kind).display_name} fit, {status} after {self.n_iter} iterations",
            f"Rotation {angle:.4f}°, scale {self.scale:.8g}",
            f"Translation {', '.join(f'{x:.12g}' for x in self.translation)}",
            f"Matched {np.count_nonzero(self.matches >= 0):,} of {len(self.matches):,} source points",
            f"σ {self.sigma:.4g}; {self.outliers:.1%} of the target is outliers",
        ]
        if self.poor:
            lines.append(f"Poor fit: {self.poor}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()
