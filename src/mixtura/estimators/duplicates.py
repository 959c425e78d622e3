"""Identical rows, of dense, sparse or mixed matrices."""

from typing import Any

import numpy as np
from scipy import sparse

from mixtura.arrays import Array
from mixtura.families.table import Table

FEW_ROWS = 4096


def _key(X: Any, random: np.random.Generator) -> Array:
    """A projection on a random direction, which identical rows share to the last bit."""
    direction = 1 + random.random(X.shape[1])
    if sparse.issparse(X):
        return X @ direction
    with np.errstate(over="ignore", invalid="ignore"):
        return np.multiply(np.where(X == X, X, -np.e), direction, order="C").sum(axis=1)


def _differ(a: Any, b: Any) -> Array:
    if sparse.issparse(a):
        return np.diff((a != b).indptr) > 0
    return ((a != b) & ((a == a) | (b == b))).any(axis=1)


def group_rows(X: Any) -> tuple[Array, Array]:
    """An order that brings identical rows together, and where in it each group begins.

    The order of the groups does not depend on that of the rows.
    """
    parts, random = [X.features(), X.numbers] if isinstance(X, Table) else [X], np.random.default_rng(0)
    keys = np.sum([_key(part, random) for part in parts], axis=0)
    order = np.argsort(keys)
    begins = np.append(True, keys[order[1:]] != keys[order[:-1]])
    if len(tied := np.flatnonzero(~begins)):
        begins[tied] = np.any([_differ(part[order[tied]], part[order[tied - 1]]) for part in parts], axis=0)
    return order, np.flatnonzero(begins)


def collapse(X: Any, weights: Array | None) -> tuple[Any, Array]:
    """The distinct rows, each with the total weight of its copies."""
    order, begins = group_rows(X)
    return X[order[begins]], np.add.reduceat(
        np.ones(len(order)) if weights is None else weights[order], begins
    )


def count_distinct(X: Any, max_count: int) -> int:
    """Return the number of distinct rows, capped at `max_count`."""
    start, size, seen = 0, 4 * max_count, np.empty(0, np.intp)
    while len(seen) < max_count and start < X.shape[0]:
        rows = np.append(seen, np.arange(start, min(start + size, X.shape[0])))
        order, begins = group_rows(X[rows])
        start, size, seen = start + size, max(size, min(8 * size, 2**16)), rows[order[begins]]
    return min(len(seen), max_count)
