"""The values of `covariance_type`, and the shapes in which each shows its covariances."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.estimators.validation import shaped
from mixtura.families.structures import STRUCTURES, Structure


class Layout(NamedTuple):
    """Inside, covariances are (K, D, D), or (K, D) where they are diagonal."""

    shape: Callable[[int, int], tuple[int, ...]]
    publish: Callable[[Array], Array]
    absorb: Callable[[Array, int, int], Array]


_MATRICES = Layout(lambda K, D: (K, D, D), lambda a: a, lambda a, K, D: a)
_ONE_MATRIX = Layout(lambda K, D: (D, D), lambda a: a[0], lambda a, K, D: np.broadcast_to(a, (K, D, D)))
_VARIANCES = Layout(lambda K, D: (K, D), lambda a: a, lambda a, K, D: a)
_ONE_VARIANCE = Layout(lambda K, D: (K,), lambda a: a[:, 0], lambda a, K, D: a[:, None].repeat(D, axis=1))
_DIAGONAL_MATRICES = Layout(
    lambda K, D: (K, D, D),
    lambda a: a[:, :, None] * np.eye(a.shape[1], dtype=a.dtype),
    lambda a, K, D: a.diagonal(axis1=1, axis2=2),
)


class Form(NamedTuple):
    structure: Structure
    layout: Layout


FORMS = {
    "full": Form(STRUCTURES["VVV"], _MATRICES),
    "tied": Form(STRUCTURES["EEE"], _ONE_MATRIX),
    "diag": Form(STRUCTURES["VVI"], _VARIANCES),
    "spherical": Form(STRUCTURES["VII"], _ONE_VARIANCE),
    "factor": Form(STRUCTURES["VVV"], _MATRICES),
    **{code: Form(s, _DIAGONAL_MATRICES if s.diagonal else _MATRICES) for code, s in STRUCTURES.items()},
}
FORMS |= {"E": FORMS["EII"], "V": FORMS["VII"]}  # mclust's names for one column


def candidates(covariance_type: Any, n_columns: int) -> list[str]:
    if isinstance(covariance_type, str) and covariance_type == "auto":
        return list(STRUCTURES) if n_columns > 1 else ["EII", "VII"]
    names = list(dict.fromkeys(np.ravel(covariance_type).tolist()))
    if not names or not set(names) <= FORMS.keys():
        raise ValueError(f"covariance_type must be among {', '.join(FORMS)}, but got {covariance_type!r}.")
    return names


def positive_definite(values: Any, name: str, what: str, K: int, D: int) -> Array:
    """Covariances or precisions in the layout of `name`, checked and absorbed. A number c stands for c I."""
    layout, label = FORMS[name].layout, f"{name} {what}"
    if np.ndim(values) == 0:
        identity = np.ones((K, D)) if FORMS[name].structure.diagonal else np.eye(D)[None].repeat(K, axis=0)
        values = layout.publish(identity * values)
    array = np.array(layout.absorb(shaped(values, layout.shape(K, D), label), K, D), order="C")
    if array.ndim == 2:
        if not (array > 0).all():
            raise ValueError(f"'{label}' should be positive")
        return array
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(array)
        unit = array.diagonal(axis1=1, axis2=2) ** 0.5
        if (np.abs(array - array.mT) <= 1e-5 * unit[:, :, None] * unit[:, None, :]).all():
            return (array + array.mT) / 2
    raise ValueError(f"'{label}' should be symmetric, positive-definite")


def infer_type(shape: tuple[int, ...], K: int, D: int) -> str:
    fitting = [
        name for name in ("full", "tied", "diag", "spherical") if FORMS[name].layout.shape(K, D) == shape
    ]
    if len(fitting) > 1 and K > 1:
        raise ValueError(f"Covariances of shape {shape} could be 'tied' or 'diag'. Pass covariance_type.")
    return fitting[0] if fitting else "full"


def published(name: str, components: Any, dtype: np.dtype) -> dict[str, Array]:
    """The attributes that show the covariances of `components`."""
    roots = (
        components.precision_cholesky
        if components.precision_cholesky.ndim == 2
        else components.precision_cholesky.mT
    )
    roots = roots[:1] if name == "tied" else roots
    precisions = roots**2 if roots.ndim == 2 else roots @ roots.mT
    parts = {"covariances_": components.covariances, "precisions_": precisions, "precisions_cholesky_": roots}
    # Order K keeps the factors transposed in memory, as the kernels read them.
    return {key: np.array(FORMS[name].layout.publish(part), dtype, order="K") for key, part in parts.items()}
