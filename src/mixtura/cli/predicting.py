"""`mixtura predict` and `mixtura sample`, and the labeled rows that `fit --labels` writes."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

import mixtura
from mixtura.arrays import Array
from mixtura.cli import inputs, note
from mixtura.column_frame import compare_units
from mixtura.files import check_outputs, written
from mixtura.tables.columns import TypedColumns
from mixtura.tables.table import ReadOptions, Table
from mixtura.tables.writing import check_format, write_table
from mixtura.terminal import escape_controls


def find_complete_rows(table: Table, frame: pl.DataFrame) -> Array:
    """Return the mask of rows without missing values. Raise ValueError for a partly missing row."""
    if not any(column.null_count() for column in frame.iter_columns()):
        return np.ones(frame.height, bool)
    is_missing = np.isnan(frame.to_numpy())
    is_complete = ~is_missing.any(axis=1)
    if (is_partial := ~is_complete & ~is_missing.all(axis=1)).any():
        row = int(is_partial.argmax())
        raise ValueError(
            f"Column {frame.columns[is_missing[row].argmax()]!r} is missing in {table.describe_row(row)}. "
            "This model does not accept missing values, but --model gaussian does."
        )
    return np.asarray(is_complete)


def _append_columns(frame: pl.DataFrame, columns: dict[str, Array | pl.Series]) -> pl.DataFrame:
    """Append `columns` to `frame`, with a prefix on their names if any name collides."""
    prefix = ""
    while not {prefix + name for name in columns}.isdisjoint(frame.columns):
        prefix += "mixtura_"
    return frame.hstack([pl.Series(prefix + name, column) for name, column in columns.items()])


def _predict_columns(model: Any, X: pl.DataFrame, covariates: pl.DataFrame) -> dict[str, Array | pl.Series]:
    from mixtura.estimators.summary import get_class_names

    samples = X if hasattr(model, "feature_names_in_") else X.to_numpy()
    if isinstance(model, mixtura.MixtureClassifier):
        probabilities = model.predict_proba(samples)
        names = [f"probability_{index}" for index in range(len(model.classes_))]
        labels = probabilities.argmax(axis=1)
        columns: dict[str, Array | pl.Series] = {
            "cluster": labels,
            "cluster_label": model.classes_.astype(str)[labels],
        }
        return columns | dict(zip(names, probabilities.T, strict=True))
    if isinstance(model, mixtura.KMeans):
        labels = model.predict(samples)
        distances = np.linalg.norm(X.to_numpy() - model.cluster_centers_[labels], axis=1)
        return {"cluster": labels, "distance": distances}
    log_densities, labels, probabilities = model._predict_all(
        samples, *([covariates] if covariates.width else [])
    )
    clusters = pl.Series(labels)
    columns = {"cluster": clusters}
    if label_names := get_class_names(model):
        names_by_index = {index: str(name) for index, name in label_names.items()}
        columns["cluster_label"] = clusters.replace_strict(names_by_index, default=None)
    for index, column in enumerate(probabilities.T):
        columns[f"probability_{index if index < len(model.weights_) else 'noise'}"] = column
    return columns | {"log_density": log_densities}


def _get_feature_model(model: Any) -> Any:
    """Return the estimator that holds the families and the categories of the features."""
    return model.estimators_[0] if isinstance(model, mixtura.MixtureClassifier) else model


def _label_rows(model: Any, typed: TypedColumns, names: dict[str | int, str]) -> pl.DataFrame:
    """Return the input rows with the predictions appended. The predictions of a skipped row are null."""
    from sklearn.utils import get_tags

    table = typed.table
    feature_model = _get_feature_model(model)
    families = getattr(feature_model, "families_", {})
    categories = getattr(feature_model, "categories_", {})
    X = pl.DataFrame(
        [
            typed.get_column(name, families.get(key) == "categorical", categories.get(key)).alias(str(key))
            for key, name in names.items()
        ]
    )
    covariates = pl.DataFrame(
        [
            typed.get_column(typed.find_name(str(key)), levels is not None, levels).alias(str(key))
            for key, levels in getattr(model, "covariates_", {}).items()
        ]
    )
    mask = np.ones(X.height, bool) if get_tags(model).input_tags.allow_nan else find_complete_rows(table, X)
    if covariates.width:
        mask[table.empty_rows] = False
    if mask.all():
        with table.locate_errors():
            return _append_columns(table.frame, _predict_columns(model, X, covariates))
    rows = np.flatnonzero(mask)
    # With no row to predict, one row of zeros gives the names and the types of the results.
    X = X[rows] if len(rows) else X.head(1).fill_null(0)
    with table.take_rows(rows).locate_errors():
        columns = _predict_columns(model, X, covariates[rows] if covariates.width else covariates)
    indices = pl.Series(np.where(mask, np.cumsum(mask) - 1, np.nan), nan_to_null=True).cast(pl.Int64)
    return _append_columns(
        table.frame, {name: pl.Series(column).gather(indices) for name, column in columns.items()}
    )


def write_labels(model: Any, table: inputs.InMemoryTable, *, stream: BinaryIO, path: Path | None) -> None:
    """Write the labeled rows by partition, so that a large table is never fully in memory."""
    sample = table.sample
    feature_names = [name for name in sample.cells if name not in sample.table.index_columns]
    if hasattr(model, "feature_names_in_"):
        names = {key: sample.find_name(key) for key in model.feature_names_in_}
    elif len(feature_names) == model.n_features_in_:
        names = dict(enumerate(feature_names))
    else:
        raise ValueError(
            f"The model has {model.n_features_in_} unnamed columns, but {sample.table.name} has "
            f"{len(feature_names)}."
        )
    categories = getattr(_get_feature_model(model), "categories_", {})
    numeric_names = {str(key): name for key, name in names.items() if key not in categories}
    for name in numeric_names.values():
        sample.get_numbers(name)  # raises ValueError if the files of a directory differ in their units
    units = {key: unit for key, name in numeric_names.items() if (unit := sample.get_unit(name))}
    for line in compare_units(getattr(model, "feature_units_", {}), units, list(numeric_names)):
        note(line)
    partitions = iter(table)
    first_partition = next(partitions)
    separator = first_partition.table.separator
    frames = (_label_rows(model, typed, names) for typed in chain([first_partition], partitions))
    decimal = None if separator == "," else first_partition.decimal
    write_table(frames, stream, str(path or ""), separator=separator, decimal=decimal)


def _load_model(path: Path, output_path: Path | None, data: str | None = None) -> Any:
    check_outputs([output_path], [path, data])
    check_format(output_path)
    model = mixtura.load(path)
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which is not a model of a table.")
    return model


@contextmanager
def _open_output(output_path: Path | None) -> Iterator[BinaryIO]:
    """Open `output_path` or standard output. Control characters are escaped only for a terminal."""
    if output_path is None and sys.stdout.isatty():
        yield (buffer := io.BytesIO())
        print(escape_controls(buffer.getvalue().decode(), keep="\n"), end="")
    else:
        with written(output_path or sys.stdout.buffer) as stream:
            yield stream


def run_predict(path: Path, data: str, *, read_options: ReadOptions, output_path: Path | None) -> None:
    """Write the rows of `data` with the predictions of the model at `path`."""
    model = _load_model(path, output_path, data)
    with inputs.open_table(data, read_options) as table, _open_output(output_path) as stream:
        write_labels(model, table, stream=stream, path=output_path)


def run_sample(path: Path, *, row_count: int, seed: int, output_path: Path | None) -> None:
    """Write `row_count` rows sampled from the model at `path`, with their clusters."""
    model = _load_model(path, output_path)
    if not hasattr(model, "sample"):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which cannot be sampled. Fit --model gaussian."
        )
    rows, labels = model.set_params(random_state=seed).sample(row_count)
    if not isinstance(rows, pl.DataFrame):
        names = getattr(model, "feature_names_in_", [f"column_{index + 1}" for index in range(rows.shape[1])])
        columns = (column.tolist() if column.dtype == object else column for column in rows.T)
        rows = pl.DataFrame(dict(zip(names, columns, strict=True)))
    with _open_output(output_path) as stream:
        write_table([_append_columns(rows, {"cluster": labels})], stream, str(output_path or ""))
