"""The implementation of `mixtura fit`."""

import json
import threading
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

import mixtura
from mixtura.arrays import Array
from mixtura.cli import inputs, note
from mixtura.cli.columns import ColumnSelection, parse_names, select_columns
from mixtura.cli.fit_config import FitConfig
from mixtura.cli.predicting import find_complete_rows, write_labels
from mixtura.files import check_outputs, written
from mixtura.tables.columns import TypedColumns
from mixtura.tables.scanning import is_large
from mixtura.tables.table import ReadOptions, Table
from mixtura.tables.writing import check_format

_MIN_ROWS = 2
_DEFAULT_BAYESIAN_COMPONENTS = 10
_BACKGROUND_IMPORT_BYTES = 2**24  # for a larger file, the estimators are imported while it is read
_MAX_MEAN_WEIGHT = 3  # a larger mean suggests sampling weights instead of frequency weights
_MAX_PROFILE_COLUMNS = 20
_MEAN_KEYS_BY_FAMILY = {"gaussian": "mean", "poisson": "rate", "bernoulli": 1}  # keys within `profiles_`
# Each JSON key is the name of a fitted attribute, without the trailing underscore.
_REQUIRED_JSON_KEYS = ("covariance_type", "log_likelihood", "bic", "weights", "converged")
_OPTIONAL_JSON_KEYS = (
    "covariances",
    "n_parameters",
    "n_iter",
    "inertia",
    "families",
    "profiles",
    "relative_entropy",
    "g_squared",
    "chi_squared",
    "degrees_of_freedom",
    "selection",
    "events",
    "noise_weight",
    "dof",
    "classes",
    "terms",
    "coefficients",
    "standard_errors",
    "bootstrap",
    "size_test",
)


def _select_configured_columns(typed: TypedColumns, config: FitConfig) -> ColumnSelection:
    excluded = dict.fromkeys(parse_names(typed, config.excluded_columns), "in --exclude")
    if config.weight_column is not None:
        excluded[typed.find_name(config.weight_column)] = "the weights"
    excluded |= dict.fromkeys(parse_names(typed, config.label_column), "the known labels")
    excluded |= dict.fromkeys(parse_names(typed, config.covariate_columns), "a covariate")
    if malformed := [entry for entry in config.families if "=" not in entry]:
        raise ValueError(f"--family takes COLUMN=FAMILY, but got {malformed[0]!r}.")
    pairs = (entry.rsplit("=", 1) for entry in config.families)
    families = {
        column: family.strip().lower() for names, family in pairs for column in parse_names(typed, names)
    }
    return select_columns(
        typed,
        model_name=config.model_name and str(config.model_name),
        requested=parse_names(typed, config.columns),
        excluded=excluded,
        families=families,
    )


def _find_fitted_rows(table: Table, frame: pl.DataFrame, model_name: str) -> Array:
    """Return a mask that excludes empty rows, so that they change no result."""
    mask = (
        np.ones(frame.height, bool)
        if model_name not in ("kmeans", "student")
        else find_complete_rows(table, frame)
    )
    mask[table.empty_rows] = False
    return mask


def _prepare_rows(
    typed: TypedColumns,
    *,
    categories: dict[str, list[Any] | None],
    weight_column: str | None,
    model_name: str,
) -> tuple[pl.DataFrame, Array | None, Array]:
    """Return the rows to fit, their weights and their row numbers."""
    frame = pl.DataFrame(
        [typed.get_column(name, levels is not None, levels) for name, levels in categories.items()]
    )
    mask = _find_fitted_rows(typed.table, frame, model_name)
    weights = None
    if weight_column is not None:
        weights = typed.get_numbers(typed.find_name(weight_column))
        if (is_invalid := mask & ~(weights >= 0)).any():
            row = typed.table.describe_row(int(is_invalid.argmax()))
            raise ValueError(f"The weight in {row} is missing or negative.")
        weights = weights[mask]
    return frame if mask.all() else frame.filter(mask), weights, typed.table.row_numbers[mask]


def _make_row_preparer(selection: ColumnSelection, config: FitConfig) -> inputs.Prepare:
    categories = {
        column.name: column.alias("").drop_nulls().unique().to_list()
        if selection.families.get(column.name) == "categorical"
        else None
        for column in selection.frame
    }
    return partial(
        _prepare_rows,
        categories=categories,
        weight_column=config.weight_column,
        model_name=selection.model_name,
    )


def _fit_model(table: inputs.InMemoryTable, selection: ColumnSelection, config: FitConfig) -> Any:
    """Create and fit the estimator, and run the requested bootstrap and likelihood-ratio test."""
    n_components = config.n_components
    prepare = _make_row_preparer(selection, config)
    fit_arguments = _read_labels_and_covariates(table, selection, config)
    if config.label_column and n_components == "auto":
        n_components = max(len(set(fit_arguments["labels"]) - {None, -1}), 1)
    shared_arguments: dict[str, Any] = {"criterion": str(config.criterion), "random_state": config.seed}
    min_rows = _MIN_ROWS if n_components == "auto" else max(_MIN_ROWS, int(np.min(n_components)))
    if table.row_count < min_rows:
        raise ValueError(
            f"The fit requires at least {min_rows} rows, but {table.sample.table.name} has {table.row_count}."
        )
    if selection.model_name == "gaussian":
        model: Any = mixtura.GaussianMixture(
            n_components,
            covariance_type=config.parse_covariance_type(),
            n_factors=config.n_factors,
            noise=config.noise,
            **shared_arguments,
        )
    elif selection.model_name == "student":
        model = mixtura.StudentMixture(
            n_components, covariance_type=config.parse_covariance_type(), **shared_arguments
        )
    elif selection.model_name == "bayesian":
        n_components = (
            min(_DEFAULT_BAYESIAN_COMPONENTS, table.row_count) if n_components == "auto" else n_components
        )
        # FitConfig rejects a range of components, and the estimator validates the covariance type.
        model = mixtura.BayesianGaussianMixture(
            cast(int, n_components),
            covariance_type=cast(str, config.parse_covariance_type()),
            random_state=config.seed,
        )
    elif selection.model_name == "latent-class":
        model = mixtura.LatentClassModel(n_components, selection.families, **shared_arguments)
    elif selection.model_name == "bernoulli":
        model = mixtura.BernoulliMixture(n_components, **shared_arguments)
    else:
        if not isinstance(n_components, int):
            note(f"k-means has no likelihood, so the {config.criterion.upper()} of an EII mixture selects k.")
            spherical_mixture = mixtura.GaussianMixture(
                n_components, covariance_type="EII", **shared_arguments
            )
            n_components = table.fit(spherical_mixture, prepare).n_components_
        model = mixtura.KMeans(n_components, random_state=config.seed)
    table.fit(model, prepare, checkpoint=config.checkpoint, **fit_arguments)
    if units := {name: unit for name in selection.frame.columns if (unit := table.sample.get_unit(name))}:
        model.feature_units_ = units
    if config.uses_resampling:
        X, weights, _ = prepare(table.sample)
        if config.n_bootstrap_replicates:
            model.bootstrap(X, config.n_bootstrap_replicates, sample_weight=weights)
        if config.n_test_replicates:
            model.likelihood_ratio_test(X, config.n_test_replicates, sample_weight=weights)
    return model


def _read_labels_and_covariates(
    table: inputs.InMemoryTable, selection: ColumnSelection, config: FitConfig
) -> dict[str, Any]:
    """Return the known labels and the covariates of the fitted rows, as arguments of `fit`."""
    typed = table.sample
    arguments: dict[str, Any] = {}
    if isinstance(table, inputs.PartitionedTable) and (
        config.label_column or config.covariate_columns or config.uses_resampling
    ):
        raise ValueError("--known, --covariates, --bootstrap and --test require an in-memory table.")
    if config.label_column:
        labels = typed.get_column(typed.find_name(config.label_column), is_categorical=True).alias("")
        arguments["labels"] = labels.filter(
            _find_fitted_rows(typed.table, selection.frame, selection.model_name)
        ).to_list()
    if config.covariate_columns:
        names = parse_names(typed, config.covariate_columns)
        covariates = pl.DataFrame([typed.get_column(name, not typed.is_numeric(name)) for name in names])
        arguments["covariates"] = covariates.filter(
            _find_fitted_rows(typed.table, selection.frame, selection.model_name)
        )
    return arguments


def _is_slow_to_read(data: str) -> bool:
    """Return whether `data` is a file that is read into memory, and takes about as long as the imports."""
    path = Path(data)
    return path.is_file() and path.stat().st_size > _BACKGROUND_IMPORT_BYTES and not is_large(data)


def run_fit(
    data: str | None,
    *,
    example: str | None,
    read_options: ReadOptions,
    config: FitConfig,
    as_json: bool,
    model_path: Path | None,
    labels_path: Path | None,
    report_path: Path | None,
) -> None:
    """Fit a model to `data` or `example`, write the requested files, and print a summary."""
    check_outputs([model_path, labels_path, report_path, config.checkpoint], [data])
    check_format(labels_path)
    import_thread = threading.Thread(target=import_module, args=["mixtura.estimators.gaussian"])
    if data and not config.scheduler and _is_slow_to_read(data):
        import_thread.start()  # Polars releases the GIL, so scikit-learn and Numba can load concurrently
    with ExitStack() as stack:  # an error in one writer discards all outputs
        if data is None:
            table = inputs.load_example(str(example))
        else:
            table = stack.enter_context(inputs.open_table(data, read_options, config.scheduler))
        selection = _select_configured_columns(table.sample, config)
        if import_thread.ident:
            import_thread.join()
        model = _fit_model(table, selection, config)
        if config.weight_column and getattr(model, "n_samples_", 0) > _MAX_MEAN_WEIGHT * table.row_count:
            note(f"The weights count as {model.n_samples_:,.0f} rows. Divide sampling weights by their mean.")
        for line in selection.format_notes():
            note(line)
        if model_path:
            model.save(stack.enter_context(written(model_path)))
        if labels_path:
            write_labels(model, table, stream=stack.enter_context(written(labels_path)), path=labels_path)
        if report_path:
            stream = stack.enter_context(written(report_path))
            stream.write(_render_report(model, table, selection=selection, config=config).encode())
    if as_json:
        print(_format_json(_build_json_record(model, selection, table.row_count)))
    else:
        print(model.summary())


def _render_report(
    model: Any, table: inputs.InMemoryTable, *, selection: ColumnSelection, config: FitConfig
) -> str:
    from mixtura.report import Context, render

    typed = table.sample
    source = typed.table
    X, weights, row_numbers = _make_row_preparer(selection, config)(typed)
    mask = _find_fitted_rows(source, selection.frame, selection.model_name)
    background = pl.DataFrame(
        [
            typed.get_labels(name).filter(mask).alias(name)
            for name in selection.profile_columns[:_MAX_PROFILE_COLUMNS]
        ]
    )
    context = Context(
        title=Path(source.name).name,
        row_numbers=np.asarray(row_numbers),
        exclusion_reasons=selection.exclusion_reasons,
        background=background if background.width else None,
        notes=source.notes,
        weights=weights,
        covariates=_read_labels_and_covariates(table, selection, config).get("covariates"),
        n_rows=table.row_count if table.row_count > source.frame.height else None,
    )
    return render(model, X, context)


def _format_json(record: dict[str, object]) -> str:
    """Serialize `record`, with null for NaN and infinity, which JSON cannot represent."""
    nonstandard_json = json.dumps(record, default=lambda value: value.tolist())
    return json.dumps(json.loads(nonstandard_json, parse_constant=lambda _: None), indent=2)


def _build_json_record(model: Any, selection: ColumnSelection, row_count: int) -> dict[str, object]:
    """Return the content of `--json`. The first ten keys are always present, with None if inapplicable."""
    n_components = len(model.weights_)
    means = getattr(model, "means_", getattr(model, "cluster_centers_", None))
    if profiles := getattr(model, "profiles_", None):
        means = [
            [
                profiles[name][_MEAN_KEYS_BY_FAMILY[family]][index]
                if family in _MEAN_KEYS_BY_FAMILY
                else None
                for name, family in model.families_.items()
            ]
            for index in range(n_components)
        ]
    required_fields = {key: getattr(model, f"{key}_", None) for key in _REQUIRED_JSON_KEYS}
    optional_fields = {
        key: value._asdict() if hasattr(value, "_asdict") else value
        for key in _OPTIONAL_JSON_KEYS
        if (value := getattr(model, f"{key}_", None)) is not None
    }
    return {
        "model": selection.model_name,
        "n_rows": row_count,
        "columns": selection.frame.columns,
        "n_components": n_components,
        **required_fields,
        "means": means,
        **optional_fields,
        "left_out": selection.exclusion_reasons,
    }
