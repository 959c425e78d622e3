"""The transform types of Coherent Point Drift, and the M step of each (Myronenko and Song 2010).

An argument named `columns` holds one point per column, as (D, M). `points` holds one per row, as (M, D).
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from mixtura.arrays import Array
from mixtura.registration.displacement import DisplacementField, GaussianKernelBasis

_MIN_SINGULAR_VALUE_RATIO = 1e-9  # An initial matrix with a lower ratio is singular.
_MIN_CONFORMAL_RATIO = 0.99  # An initial matrix with a lower ratio of singular values shears.
_UNIT_SCALE_TOLERANCE = 0.01

_MAX_NONRIGID_POINTS = 60_000  # Per point set.
_MAX_EXACT_NONRIGID_POINTS = 10_000  # Source points, with approximate=False.
_MAX_PIVOT_CANDIDATES = 5000
_MAX_BASIS_RANK = 400
_BASIS_TOLERANCE = 1e-7
_EXACT_BASIS_TOLERANCE = 1e-14
_NONRIGID_LANDMARK_FRACTION = 0.1  # The landmarks' total weight, relative to that of the target points.


class Pose(NamedTuple):
    """Transform parameters: y maps to matrix y + translation + displacement_coefficients φ(y)."""

    matrix: Array  # (D, D)
    translation: Array  # (D,)
    displacement_coefficients: Array | None = None  # (D, rank), for a `GaussianKernelBasis` φ

    @classmethod
    def make_identity(cls, n_dimensions: int) -> Self:
        return cls(np.eye(n_dimensions), np.zeros(n_dimensions))

    def apply_affine(self, points: Array) -> Array:
        """Apply `matrix` and `translation` to `points`, without the displacement field."""
        return points @ self.matrix.T + self.translation


class Correspondences(NamedTuple):
    """The input of an M step, for the responsibilities P and the target X."""

    source_columns: Array  # (D, M)
    target_sums: Array  # (D, M): P X
    weight_sums: Array  # (M,): P 1


def compute_nearest_rotation(matrices: Array) -> Array:
    """Return the proper rotation R that maximizes tr(Rᵀ A), for one matrix A or a stack of them."""
    left, _, right = np.linalg.svd(matrices)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


class Transform(Protocol):
    """A transform type: its constraints, its M step, and the coordinates in which EM is extrapolated.

    To add a type, subclass this protocol and list the class in `make_transform`. The default methods are
    those of a transform that consists of a matrix and a translation.
    """

    name: ClassVar[str]  # The value of `register(transform=)` and of `Registration.kind`.
    display_name: ClassVar[str]
    allows_scaling: ClassVar[bool] = True
    allows_shear: ClassVar[bool] = False  # Whether `Pose.matrix` can be any invertible matrix.
    allows_deformation: ClassVar[bool] = False  # Whether the type is more general than a similarity.
    max_points: ClassVar[int | None] = None  # A larger point set is subsampled, if approximate=True.
    max_exact_points: ClassVar[int | None] = None  # A larger source is an error, if approximate=False.

    @abstractmethod
    def m_step(self, correspondences: Correspondences, pose: Pose, variance: float) -> Pose:
        """Return the pose that maximizes the expected objective, given the current `pose` and `variance`."""

    def get_min_rank(self, n_dimensions: int) -> int:
        """Return the number of dimensions that a point set must span to determine the transform."""
        return n_dimensions - 1

    def get_search_transform(self) -> LinearTransform:
        """Return the transform type under which the pose search compares candidates."""
        return SimilarityTransform()

    def get_landmark_weight(self, n_targets: int, n_landmarks: int) -> float:
        """Return the weight of one landmark, relative to that of one target point."""
        return 1.0

    def prepare(self, points: Array, permutation: Array, *, approximate: bool) -> Self:
        """Return the transform for the source `points`. `permutation` gives the order of subsampling."""
        return self

    def bind(self, columns: Array) -> Self:
        """Return the prepared transform, with the values that EM on the source `columns` reuses."""
        return self

    def initialize_pose(self, pose: Pose) -> Pose:
        """Return `pose` with initial values for the parameters that it lacks."""
        return pose

    def apply(self, pose: Pose, columns: Array, out: Array) -> None:
        """Write the transformed `columns`, which must be those passed to `bind`, to `out`."""
        np.matmul(pose.matrix, columns, out=out)
        out += pose.translation[:, None]

    def compute_log_prior(self, pose: Pose) -> float:
        """Return the log prior density of `pose`, up to a constant."""
        return 0.0

    def get_free_parameters(self, pose: Pose) -> tuple[Array, ...]:
        """Return the arrays of `pose` that `m_step` updates."""
        return pose.matrix, pose.translation

    def replace_free_parameters(self, pose: Pose, vector: Array) -> Pose:
        """Return `pose` with the flattened result of `get_free_parameters` replaced by `vector`."""
        D = len(pose.translation)
        return Pose(vector[: D * D].reshape(D, D), vector[D * D :])

    def get_displacement_field(self, pose: Pose) -> DisplacementField | None:
        """Return the nonlinear part of `pose`, if the transform has one."""
        return None

    def compute_scale(self, matrix: Array) -> float:
        """Return the geometric mean of the singular values of `matrix`."""
        return float(np.exp(np.linalg.slogdet(matrix).logabsdet / len(matrix)))

    def check_initial_matrix(self, matrix: Array) -> None:
        """Raise ValueError if `matrix` violates the transform's constraints."""
        singular_values = np.linalg.svd(matrix, compute_uv=False)
        largest = singular_values[0]
        smallest = singular_values[-1]
        if not smallest > _MIN_SINGULAR_VALUE_RATIO * largest:
            violation = "is singular"
        elif not self.allows_shear and not smallest > _MIN_CONFORMAL_RATIO * largest:
            violation = "contains a shear or a non-uniform scaling"
        elif not self.allows_shear and not np.linalg.det(matrix) > 0:
            violation = "contains a reflection"
        elif not self.allows_scaling and abs(largest - 1) > _UNIT_SCALE_TOLERANCE:
            violation = f"scales by {largest:.4g}"
        else:
            return
        raise ValueError(f"initial is invalid for transform={self.name!r}: its matrix {violation}.")


class LinearTransform(Transform):
    """A matrix and a translation, with a closed-form least-squares solution."""

    @abstractmethod
    def solve_matrix(self, cross_scatter: Array, source_scatter: Array) -> Array:
        """Return the least-squares matrix for the centered sums Σ p x yᵀ and Σ p y yᵀ, or stacks of them."""

    def m_step(self, correspondences: Correspondences, pose: Pose, variance: float) -> Pose:
        weight_sums = correspondences.weight_sums
        target_sums = correspondences.target_sums
        total_weight = weight_sums.sum()
        center = correspondences.source_columns @ weight_sums / total_weight
        centered = correspondences.source_columns - center[:, None]
        matrix = self.solve_matrix(target_sums @ centered.T, (centered * weight_sums) @ centered.T)
        return Pose(matrix, target_sums.sum(axis=1) / total_weight - matrix @ center)

    def fit_pairs(self, source: Array, target: Array) -> Pose:
        """Return the least-squares pose for paired points (..., L, D). Leading axes give stacked poses."""
        source_center = source.mean(axis=-2, keepdims=True)
        target_center = target.mean(axis=-2, keepdims=True)
        cross_scatter = (target - target_center).mT @ (source - source_center)
        source_scatter = (source - source_center).mT @ (source - source_center)
        matrices = self.solve_matrix(cross_scatter, source_scatter)
        return Pose(matrices, (target_center - source_center @ matrices.mT)[..., 0, :])


@dataclass(frozen=True)
class RigidTransform(LinearTransform):
    """A rotation and a translation."""

    name: ClassVar[str] = "rigid"
    display_name: ClassVar[str] = "Rigid"
    allows_scaling: ClassVar[bool] = False

    fixed_scale: float = 1.0  # The pose search uses this for a similarity whose scale is held constant.

    def solve_matrix(self, cross_scatter: Array, source_scatter: Array) -> Array:
        return self.fixed_scale * compute_nearest_rotation(cross_scatter)

    def get_search_transform(self) -> LinearTransform:
        return self

    def compute_scale(self, matrix: Array) -> float:
        return self.fixed_scale


class SimilarityTransform(LinearTransform):
    """A rotation, a uniform scaling and a translation."""

    name = "similarity"
    display_name = "Similarity"

    def solve_matrix(self, cross_scatter: Array, source_scatter: Array) -> Array:
        rotation = compute_nearest_rotation(cross_scatter)
        trace = np.trace(source_scatter, axis1=-2, axis2=-1)
        scale = (rotation * cross_scatter).sum(axis=(-2, -1)) / (trace + 1e-300)
        return rotation * scale[..., None, None]


class AffineTransform(LinearTransform):
    """An unconstrained matrix and a translation."""

    name = "affine"
    display_name = "Affine"
    allows_shear = True
    allows_deformation = True

    def solve_matrix(self, cross_scatter: Array, source_scatter: Array) -> Array:
        return np.linalg.solve(source_scatter, cross_scatter.mT).mT

    def get_min_rank(self, n_dimensions: int) -> int:
        return n_dimensions


@dataclass(frozen=True)
class NonrigidTransform(Transform):
    """A fixed similarity plus a smooth displacement field."""

    name: ClassVar[str] = "nonrigid"
    display_name: ClassVar[str] = "Non-rigid"
    allows_deformation: ClassVar[bool] = True
    max_points: ClassVar[int | None] = _MAX_NONRIGID_POINTS
    max_exact_points: ClassVar[int | None] = _MAX_EXACT_NONRIGID_POINTS

    kernel_width: float  # β
    regularization: float  # λ
    basis: GaussianKernelBasis | None = None  # Set by `prepare`.
    basis_values: Array | None = None  # Φ, as (rank, M). Set by `bind`.

    def m_step(self, correspondences: Correspondences, pose: Pose, variance: float) -> Pose:
        """Solve the paper's (d(P1) G + λσ² I) W = P X - d(P1) Y, with G = ΦᵀΦ and coefficients (Φ W)ᵀ."""
        assert self.basis_values is not None
        weighted_basis = self.basis_values * np.sqrt(correspondences.weight_sums)
        system = weighted_basis @ weighted_basis.T
        system.flat[:: len(system) + 1] += self.regularization * variance
        affine_part = pose.matrix @ correspondences.source_columns + pose.translation[:, None]
        residuals = correspondences.target_sums - affine_part * correspondences.weight_sums
        coefficients = np.linalg.solve(system, self.basis_values @ residuals.T).T
        return pose._replace(displacement_coefficients=coefficients)

    def get_min_rank(self, n_dimensions: int) -> int:
        return 1

    def get_landmark_weight(self, n_targets: int, n_landmarks: int) -> float:
        # At unit weight, the field could fit the other points and ignore a few landmarks.
        return max(1.0, _NONRIGID_LANDMARK_FRACTION * n_targets / n_landmarks)

    def prepare(self, points: Array, permutation: Array, *, approximate: bool) -> Self:
        basis = GaussianKernelBasis.from_points(
            points[permutation[:_MAX_PIVOT_CANDIDATES] if approximate else permutation],
            kernel_width=self.kernel_width,
            tolerance=_BASIS_TOLERANCE if approximate else _EXACT_BASIS_TOLERANCE,
            max_rank=_MAX_BASIS_RANK if approximate else len(points),
        )
        return replace(self, basis=basis)

    def bind(self, columns: Array) -> Self:
        assert self.basis is not None
        return replace(self, basis_values=self.basis.evaluate(columns.T))

    def initialize_pose(self, pose: Pose) -> Pose:
        assert self.basis is not None
        if pose.displacement_coefficients is not None:
            return pose
        rank = len(self.basis.pivot_points)
        return pose._replace(displacement_coefficients=np.zeros((len(pose.translation), rank)))

    def apply(self, pose: Pose, columns: Array, out: Array) -> None:
        assert self.basis_values is not None
        super().apply(pose, columns, out)
        out += _get_coefficients(pose) @ self.basis_values

    def compute_log_prior(self, pose: Pose) -> float:
        return -self.regularization / 2 * float((_get_coefficients(pose) ** 2).sum())

    def get_free_parameters(self, pose: Pose) -> tuple[Array, ...]:
        return (_get_coefficients(pose),)

    def replace_free_parameters(self, pose: Pose, vector: Array) -> Pose:
        return pose._replace(displacement_coefficients=vector.reshape(len(pose.translation), -1))

    def get_displacement_field(self, pose: Pose) -> DisplacementField:
        assert self.basis is not None
        return DisplacementField(self.basis, _get_coefficients(pose))


def _get_coefficients(pose: Pose) -> Array:
    assert pose.displacement_coefficients is not None, "initialize_pose must be called first"
    return pose.displacement_coefficients


def make_transform(name: str, *, kernel_width: float = 2.0, regularization: float = 2.0) -> Transform:
    """Return the transform type called `name`, ignoring letter case and hyphens."""
    transforms: list[Transform] = [
        RigidTransform(),
        SimilarityTransform(),
        AffineTransform(),
        NonrigidTransform(kernel_width, regularization),
    ]
    transforms_by_name = {transform.name: transform for transform in transforms}
    try:
        return transforms_by_name[str(name).lower().replace("-", "")]
    except KeyError:
        raise ValueError(f"transform must be one of {list(transforms_by_name)}, got {name!r}.") from None
