"""`mixtura register`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

import mixtura
from mixtura.arrays import Array
from mixtura.cli import note
from mixtura.cli.point_files import tabular
from mixtura.cli.point_files.column_names import match_columns
from mixtura.cli.point_files.dispatch import check_output_path, read_points, write_points
from mixtura.files import check_outputs, written
from mixtura.registration import Registration
from mixtura.tables.table import ReadOptions
from mixtura.tables.writing import check_format, write_table


def _read_initial_pose(path: Path, read_options: ReadOptions, notes: list[str]) -> Any:
    """Read a file written by `--save`, or a matrix in a table."""
    content = path.read_bytes()
    if content.startswith((b"{", b"PK")):
        saved = vars(mixtura.load(path)) if content.startswith(b"PK") else json.loads(content)
        return saved.get("matrix"), saved.get("translation")
    table = tabular.read_numeric_table(path, read_options)
    notes += table.notes
    return table.values


def _reorder_target(
    values: Array, *, source_names: list[str], target_names: list[str], description: str, notes: list[str]
) -> Array:
    """Return the target's `values` with their columns in the order of `source_names`."""
    if (order := match_columns(source_names, target_names, description)) is not None:
        return values[:, order]
    notes.append(f"The {description} are paired by position: {source_names} with {target_names}.")
    return values


def _read_arguments(
    paths: dict[str, Path | None], read_options: ReadOptions, notes: list[str]
) -> dict[str, Any]:
    """Read the file for each keyword argument of `register`, and append to `notes`."""
    tables = {
        name: tabular.read_numeric_table(path, read_options, measurements_only=name.endswith("features"))
        for name, path in paths.items()
        if path and name != "initial"
    }
    notes += [line for table in tables.values() for line in table.notes]
    arguments = {name: table.values for name, table in tables.items()}
    if "source_features" in tables and "target_features" in tables:
        arguments["target_features"] = _reorder_target(
            arguments["target_features"],
            source_names=tables["source_features"].column_names,
            target_names=tables["target_features"].column_names,
            description="feature columns",
            notes=notes,
        )
    if "landmarks" in tables:
        names = [name.casefold() for name in tables["landmarks"].column_names]
        if names == ["target", "source"]:
            arguments["landmarks"] = arguments["landmarks"][:, ::-1]
    if initial_path := paths["initial"]:
        arguments["initial"] = _read_initial_pose(initial_path, read_options, notes)
    return arguments


def _format_json(fit: Registration) -> str:
    names = "matrix translation rotation scale sigma outliers converged n_iter poor"
    attributes = {name: np.asarray(getattr(fit, name)).tolist() for name in names.split()}
    n_matches = int(np.count_nonzero(fit.matches >= 0))
    return json.dumps({"transform": fit.kind, **attributes, "n_matches": n_matches}, indent=2)


def _tabulate_matches(fit: Registration) -> pl.DataFrame:
    return pl.DataFrame(
        {"source": np.arange(len(fit.matches)), "target": fit.matches, "probability": fit.match_probability}
    )


def _write_plot(fit: Registration, source: Array, target: Array, *, stream: BinaryIO, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 5.5), layout="constrained")
    mixtura.plot.alignment(fit, source, target, ax=figure.subplots())
    figure.savefig(stream, format=path.suffix[1:].lower(), dpi=130)


def run(
    paths: tuple[Path, Path],
    columns: str | None,
    read_options: ReadOptions,
    argument_paths: dict[str, Path | None],
    output_paths: dict[str, Path | None],
    as_json: bool,
    **options: Any,
) -> None:
    """Register `paths[0]` to `paths[1]`. `argument_paths` maps keyword arguments of `register` to files."""
    check_outputs(output_paths.values(), [*paths, *argument_paths.values()])
    check_format(output_paths["matches"])
    if (path := output_paths["plot"]) and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"Cannot write {path}: a plot is .png, .svg or .pdf.")
    source = read_points(paths[0], read_options, columns)
    target = read_points(paths[1], read_options, columns)
    if path := output_paths["points"]:
        check_output_path(path, len(source.coordinate_columns))
    input_notes = source.notes + target.notes
    target_points = target.points
    if not columns:  # --columns fixes the order in both files
        target_points = _reorder_target(
            target.points,
            source_names=source.coordinate_columns,
            target_names=target.coordinate_columns,
            description="coordinate columns",
            notes=input_notes,
        )
    arguments = _read_arguments(argument_paths, read_options, input_notes)
    for line in input_notes:
        note(line)
    fit = mixtura.registration.register(source.points, target_points, **arguments, **options)
    output_notes = []
    with ExitStack() as stack:  # an error in one writer discards all outputs
        if path := output_paths["points"]:
            output_notes = write_points(source, fit, stream=stack.enter_context(written(path)), path=path)
        if path := output_paths["fit"]:
            stream = stack.enter_context(written(path))
            if path.suffix.lower() == ".json":
                stream.write(_format_json(fit).encode())
                if fit.field is not None:
                    output_notes.append(f"{path} omits the non-rigid displacement field.")
            else:
                fit.save(stream)
        if path := output_paths["matches"]:
            write_table([_tabulate_matches(fit)], stack.enter_context(written(path)), path.name)
        if path := output_paths["plot"]:
            _write_plot(
                fit, source.points, target_points, stream=stack.enter_context(written(path)), path=path
            )
    for line in output_notes:
        note(line)
    if fit.poor:
        note(f"Warning: the fit is poor: {fit.poor}")
    print(_format_json(fit) if as_json else fit.summary())
