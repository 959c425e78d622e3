"""The family of each column of a latent class model, and the table's encoding as features."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from mixtura.arrays import Array
from mixtura.estimators.cells import (
    MAX_CODES,
    Categories,
    as_categories,
    find_fractional_values,
    has_few_codes,
)
from mixtura.estimators.validation import check_no_empty_columns, shaped
from mixtura.families.columns import Block, Categorical, Poisson
from mixtura.families.table import ONES, Table
from mixtura.limits import check_category_count

FAMILIES = "categorical", "bernoulli", "poisson", "gaussian"


class Schema(NamedTuple):
    families: dict[Any, str]  # of every column, in order
    categories: dict[Any, list[Any]]  # of the categorical and Bernoulli ones
    lenient: bool = False  # whether an unseen category is a missing value

    @classmethod
    def learn(cls, keys: list[Any], columns: list[Any], families: Any) -> Schema:
        """Numeric entries of `columns` that are categorical are replaced by their categories."""
        specified = _parse_specified_families(keys, families)
        schema = cls({}, {})
        for j, key in enumerate(keys):
            coded = key in specified or isinstance(columns[j], Categories) or has_few_codes(columns[j])
            family = schema.families[key] = specified.get(key, "categorical" if coded else "gaussian")
            if family in ("categorical", "bernoulli"):
                columns[j] = as_categories(columns[j])
                check_category_count(key, len(columns[j].labels))
                empty = not columns[j].labels
                schema.categories[key] = [0, 1] if family == "bernoulli" else columns[j].labels
            else:
                empty = not isinstance(columns[j], Categories) and (columns[j] != columns[j]).all()
            check_no_empty_columns([key], np.array([empty]))
        return schema

    def of(self, family: str) -> list[Any]:
        return [key for key, column_family in self.families.items() if column_family == family]

    def entries(self, key: Any) -> list[Any]:
        """The keys of a column's profile."""
        return self.categories.get(key, ["rate"] if self.families[key] == "poisson" else ["mean", "variance"])

    def blocks(self) -> list[Block]:
        sizes, n_counts = [len(labels) for labels in self.categories.values()], len(self.of("poisson"))
        blocks: list[Block] = [Categorical(sizes)] if sizes else []
        return [*blocks, Poisson(n_counts)] if n_counts else blocks

    def encode(self, columns: list[Any]) -> Table:
        by_key = dict(zip(self.families, columns, strict=True))
        n_rows = len(columns[0].codes if isinstance(columns[0], Categories) else columns[0])
        feature_indices, n_features = np.empty((len(self.categories), n_rows), np.int32), 0
        for line, (key, labels) in zip(feature_indices, self.categories.items(), strict=True):
            self._locate(key, as_categories(by_key[key]), n_features, line)
            n_features += len(labels)
        if feature_indices.min(initial=0) < 0:
            indices, bounds = (
                feature_indices.T[feature_indices.T >= 0],
                np.append(0, np.cumsum((feature_indices >= 0).sum(axis=0))),
            )
        else:
            indices, bounds = feature_indices.T.flatten(), np.arange(n_rows + 1) * len(feature_indices)
        numbers, counts = (
            np.array([_numbers(key, by_key[key], family) for key in self.of(family)]).reshape(-1, n_rows).T
            for family in ("gaussian", "poisson")
        )
        table = Table(bounds.astype(np.int64), indices, ONES, n_features, numbers)
        if not counts.shape[1]:
            return table
        missing_mask, counts = np.isnan(counts), np.nan_to_num(counts)
        dense = np.column_stack([counts, missing_mask, gammaln(counts + 1).sum(axis=1)])
        return Table.of(sparse.hstack([table.features(), sparse.csr_array(dense)], format="csr"), numbers)

    def _locate(self, key: Any, column: Categories, offset: int, out: Array) -> None:
        """Each cell's feature, or -1. A label matches its own text too, since files do not keep types."""
        known = self.categories[key]
        indices_by_label = {str(label): i for i, label in enumerate(known, offset)} | {
            label: i for i, label in enumerate(known, offset)
        }
        feature_indices = [
            indices_by_label.get(label, indices_by_label.get(str(label), -1)) for label in column.labels
        ]
        if -1 in feature_indices and not (self.lenient and self.families[key] == "categorical"):
            code, shown = (
                feature_indices.index(-1),
                ", ".join(map(repr, known[:12])) + ", …" * (len(known) > 12),
            )
            bernoulli = self.families[key] == "bernoulli"
            rule = "A Bernoulli cell is 0, 1 or missing." if bernoulli else f"The fit saw only {shown}."
            _refuse(key, column.labels[code], column.codes == code, rule)
        np.take(np.array([*feature_indices, -1], np.int32), column.codes, out=out, mode="wrap")

    def profiles(self, given: Mapping[Any, Any], K: int) -> dict[Any, dict[Any, Array]]:
        """Parameters in the form of `profiles_`, checked."""
        checked = {}
        for key, family in self.families.items():
            entries = self.entries(key)
            if not isinstance(given.get(key), Mapping) or set(given[key]) != set(entries):
                raise ValueError(
                    f"profiles_init must map the column {key!r} to a dict with the keys {entries}."
                )
            values = shaped(
                [given[key][entry] for entry in entries], (len(entries), K), f"profiles_init[{key!r}]"
            )
            if (values[family == "gaussian" :] < 0).any() or (
                key in self.categories and abs(values.sum(axis=0) - 1).max() > 1e-6
            ):
                raise ValueError(
                    f"profiles_init[{key!r}] has a negative entry, or probabilities that do not sum to 1."
                )
            checked[key] = dict(zip(entries, values, strict=True))
        return checked

    def empty_rows(self, X: Table) -> Array:
        n_counts, offset = len(self.of("poisson")), sum(map(len, self.categories.values()))
        empty = (np.diff(X.bounds) == n_counts) & np.isnan(X.numbers).all(axis=1)
        if n_counts and len(rows := np.flatnonzero(empty)):
            empty[rows] = (
                X[rows].features()[:, offset + n_counts : offset + 2 * n_counts].sum(axis=1) == n_counts
            )
        return empty


def check_category_counts(keys: list[Any], columns: list[Any], families: Any) -> None:
    """Raise ValueError if a categorical column has more than `MAX_CATEGORIES` categories."""
    keys = _normalize_keys(keys)
    specified_families = _parse_specified_families(keys, families)
    for key, column in zip(keys, columns, strict=True):
        default_family = "categorical" if isinstance(column, Categories) else None
        if specified_families.get(key, default_family) == "categorical":
            check_category_count(key, len(as_categories(column).labels))


def _normalize_keys(keys: list[Any]) -> list[Any]:
    """Return the column names if all are strings, and otherwise the column indices."""
    return keys if all(isinstance(key, str) for key in keys) else list(range(len(keys)))


def select_schema_samples(keys: list[Any], columns: list[Any], families: Any) -> Array:
    """A row with each category of each column, and enough of a measurement's values to show what it is."""
    check_category_counts(keys, columns, families)
    keys = _normalize_keys(keys)
    specified, rows = _parse_specified_families(keys, families), []
    for key, column in zip(keys, columns, strict=True):
        if isinstance(column, Categories) or specified.get(key) == "categorical" or column.dtype == object:
            first_indices = np.unique(as_categories(column).codes, return_index=True)[1]
            is_categorical = isinstance(column, Categories) or specified.get(key) == "categorical"
            rows.append(first_indices if is_categorical else first_indices[: MAX_CODES + 2])
        else:
            values, firsts = np.unique(
                column if has_few_codes(column[:200]) else column[:200], return_index=True
            )
            rows += [firsts[: MAX_CODES + 1], firsts[find_fractional_values(values)][:1]]
    return np.unique(np.concatenate(rows))


def _parse_specified_families(keys: list[Any], families: Any) -> dict[Any, str]:
    if not isinstance(families, Mapping):
        return dict.fromkeys(keys, families) if families else {}
    specified = {}
    for key, family in families.items():
        if key not in keys and not (isinstance(key, Integral) and 0 <= int(key) < len(keys)):
            raise ValueError(f"families names the column {key!r}, but the columns are {keys[:20]}.")
        if family not in FAMILIES:
            raise ValueError(
                f"The family of column {key!r} must be among {', '.join(FAMILIES)}, but is {family!r}."
            )
        specified[key if key in keys else keys[key]] = family
    return specified


def _numbers(key: Any, column: Array | Categories, family: str) -> Array:
    if isinstance(column, Categories):
        values = np.full(len(column.labels) + 1, np.nan)
        for code, label in enumerate(column.labels):
            try:
                values[code] = float(label)
            except ValueError:
                _refuse(key, label, column.codes == code, f"A {family.title()} column must be numeric.")
        column = values[column.codes]
    numbers, rule = column.astype(np.float64), "It is too large to square: remove or replace it."
    bad = np.abs(numbers) > 1e140
    if family == "poisson":
        bad, rule = (
            bad | (numbers < 0) | (numbers > np.floor(numbers)),
            "A count is a whole number, 0 or more.",
        )
    if bad.any():
        value = numbers[bad.argmax()].item()
        _refuse(key, int(value) if value.is_integer() else value, bad, rule)
    return numbers


def _refuse(key: Any, value: Any, rows: Array, rule: str) -> NoReturn:
    raise ValueError(f"Column {key!r} has the value {value!r} in row {rows.argmax()}. {rule}") from None
