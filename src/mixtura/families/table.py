"""Rows that are part sparse features and part dense numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mixtura.arrays import Array
from mixtura.kernels.bitset import WORD_BITS, pack_bits

ONES = np.empty(0)
_MIN_PACKED_DENSITY = 0.09  # the fraction of entries that are 1


@dataclass(frozen=True)
class Table:
    """Like CSR, but a slice of rows shares the cells, and values which are all 1 are not kept."""

    bounds: Array  # (rows + 1,), int64
    indices: Array  # int32
    values: Array  # float64, or ONES
    n_features: int
    numbers: Array  # (rows, Gaussian columns), float64

    dtype = np.dtype(np.float64)

    @classmethod
    def of(cls, features: Any, numbers: Array, ones: bool = False) -> Table:
        """From a CSR matrix."""
        bounds, indices = np.asarray(features.indptr, np.int64), np.asarray(features.indices, np.int32)
        return cls(
            bounds,
            indices,
            ONES if ones else np.asarray(features.data, np.float64),
            features.shape[1],
            numbers,
        )

    @classmethod
    def stack(cls, tables: Sequence[Table]) -> Table:
        """Concatenate `tables` by rows, padding those with fewer features on the right."""
        parts, n_features = [table.features() for table in tables], max(table.n_features for table in tables)
        for part in parts:
            part.resize(part.shape[0], n_features)
        numbers = np.concatenate([table.numbers for table in tables])
        return cls.of(
            sparse.vstack(parts, format="csr"), numbers, not any(len(table.values) for table in tables)
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.n_features + self.numbers.shape[1]

    @property
    def cells(self) -> tuple[Array, Array, Array]:
        return self.bounds, self.indices, self.values

    @property
    def cells_per_row(self) -> float:
        return (self.bounds[-1] - self.bounds[0]) / len(self.numbers)

    def packed(self) -> tuple[Array, Array] | None:
        """Return the features as bitsets if those are faster. Packing is deferred to the second call."""
        n_rows, cache = len(self.numbers), vars(self)
        if self.n_features < 2 * WORD_BITS or len(self.values) or n_rows < WORD_BITS:
            return None
        if "_bits" not in cache or self.cells_per_row < _MIN_PACKED_DENSITY * self.n_features:
            return cache.setdefault("_bits", None)
        if cache["_bits"] is None:
            shapes = (-(-self.n_features // WORD_BITS), n_rows), (-(-n_rows // WORD_BITS), self.n_features)
            pack_bits(self.cells, *(bits := [np.zeros(shape, np.int64) for shape in shapes]))
            cache["_bits"] = tuple(bits)
        return cache["_bits"]

    def features(self, dtype: Any = np.float64) -> Any:
        """As a CSR matrix. `dtype` is that of values which are all 1."""
        span = slice(self.bounds[0], self.bounds[-1])
        values = self.values[span] if len(self.values) else np.ones(span.stop - span.start, dtype)
        bounds = (self.bounds - span.start).astype(np.int32 if len(values) < 2**31 else np.int64)
        return sparse.csr_array((values, self.indices[span], bounds), (len(self.numbers), self.n_features))

    def __getitem__(self, rows: slice | Array) -> Table:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self.numbers))
            return Table(self.bounds[start : stop + 1], *self.cells[1:], self.n_features, self.numbers[rows])
        return Table.of(self.features(bool)[rows], self.numbers[rows], ones=not len(self.values))
