"""The input table of a command, in memory or in partitions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.cli import note
from mixtura.tables import scanning
from mixtura.tables.columns import TypedColumns, format_cells
from mixtura.tables.reading import read_table
from mixtura.tables.table import ReadOptions, Table, concatenate_frames, summarize_notes

type Prepare = Callable[
    [TypedColumns], tuple[pl.DataFrame, Array | None, Array]
]  # rows, weights and row numbers

_SAMPLE_VALUES = 2**20
_MIN_SAMPLE_ROWS = 20_000


class InMemoryTable:
    """`sample` holds the rows from which the columns are chosen. `row_count` excludes empty rows."""

    def __init__(self, table: Table) -> None:
        self.sample = TypedColumns(table)
        self.row_count = _count_rows(table)

    def __iter__(self) -> Iterator[TypedColumns]:
        yield self.sample

    def fit(self, model: Any, prepare: Prepare, **options: Any) -> Any:
        frame, weights, row_numbers = prepare(self.sample)
        with replace(self.sample.table, row_numbers=row_numbers).locate_errors():
            return model.fit(frame, sample_weight=weights, **options)


class PartitionedTable(InMemoryTable):
    """Text is parsed once, and its cells are kept in a temporary file or on the workers."""

    def __init__(self, path: str, options: ReadOptions, is_remote: bool) -> None:
        from mixtura.backends.partitions import LocalPartitions, PartitionedCollection

        loaders = scanning.partition_path(path, options)
        index, first = scanning.load_first_partition(path, loaders)
        if not is_remote:
            loaders[index] = partial(replace, first)
        template = first.name, first.frame.columns, first.index_columns
        loaders = [partial(scanning.load_aligned, loader, *template) for loader in loaders]
        self.partitions: PartitionedCollection = LocalPartitions(loaders)
        if is_remote:
            from mixtura.backends.dask import DaskPartitions

            self.partitions = DaskPartitions.from_loaders(loaders)
        if not first.typed_columns:
            self.partitions = self.partitions.persist()
        self.row_count = self.partitions.map_reduce(lambda table, _: _count_rows(table))
        step = 1 + self.row_count // max(_MIN_SAMPLE_ROWS, _SAMPLE_VALUES // first.frame.width)
        self.sample = TypedColumns(
            _concatenate_samples(path, self.partitions.map_reduce(partial(_sample_rows, step)))
        )

    def __iter__(self) -> Iterator[TypedColumns]:
        return (TypedColumns(table) for table in self.partitions if table.frame.height)

    def fit(self, model: Any, prepare: Prepare, **options: Any) -> Any:
        from mixtura.estimators.large import InputPartition

        def convert_partition(table: Table, _: int) -> InputPartition:
            frame, weights, row_numbers = prepare(TypedColumns(table))
            return InputPartition(frame, weights, table.name, row_numbers)

        return model.fit(self.partitions.map_partitions(convert_partition), **options)


def _count_rows(table: Table) -> int:
    return table.frame.height - len(table.empty_rows)


def _sample_rows(step: int, table: Table, _: int) -> list[Table]:
    """Take every `step`th row, and each column's extremes, without which a rare value looks constant.

    Files may differ in their decimal marks, so the sample's numbers are rewritten with points.
    """
    typed = TypedColumns(table)
    rows = np.arange(0, table.frame.height, step)
    if step > 1:
        ordered = [
            cells for cells in typed.cells.values() if cells.dtype == pl.String or cells.dtype.is_numeric()
        ]
        extremes = {row for cells in ordered for row in (cells.arg_min(), cells.arg_max())} - {None}
        rows = np.union1d(rows, np.array(list(extremes), int))
    sample = table.take_rows(rows)
    for name in filter(typed.is_text, typed.cells):
        with suppress(ValueError):  # an ambiguous column is refused later, if it is used
            if typed.get_decimal_mark(name) == "," and typed.is_numeric(name):
                text = typed.cells[name].gather(rows).str.replace_many([".", ","], [",", "."])
                sample.frame = sample.frame.with_columns(text.alias(name))
    return [sample]


def _concatenate_samples(path: str, samples: list[Table]) -> Table:
    notes = [
        line if sample.name == path else f"{sample.name}: {line}"
        for sample in samples
        for line in sample.notes
    ]
    samples = [sample for sample in samples if sample.frame.height]
    frame = concatenate_frames([sample.frame.lazy() for sample in samples]).collect()
    typed_columns = frozenset.intersection(*(sample.typed_columns for sample in samples))
    columns = [
        column if column.name in typed_columns else format_cells(column.alias("")).alias(column.name)
        for column in frame.get_columns()
    ]
    return replace(
        samples[0],
        name=path,
        frame=pl.DataFrame(columns),
        row_numbers=np.concatenate([sample.row_numbers for sample in samples]),
        decimal=".",
        typed_columns=typed_columns,
        notes=notes,
        file_names=np.repeat(
            [sample.name for sample in samples], [sample.frame.height for sample in samples]
        ),
    )


def load_example(name: str) -> InMemoryTable:
    from sklearn import datasets

    dataset = getattr(datasets, f"load_{name}")()
    classes = pl.Series("species" if name == "iris" else "cultivar", dataset.target_names[dataset.target])
    frame = pl.DataFrame(dataset.data, schema=dataset.feature_names, orient="row").with_columns(classes)
    return InMemoryTable(Table.from_typed_frame(name, frame))


@contextmanager
def _connect_scheduler(address: str) -> Iterator[None]:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install 'mixtura[dask]'.") from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            note("The cluster has no workers yet. Waiting for one.")
        yield


@contextmanager
def open_table(path: str, options: ReadOptions, scheduler: str | None = None) -> Iterator[InMemoryTable]:
    """Open a table, and print what the reader skipped or assumed."""
    if scheduler and path == "-":
        raise ValueError("--scheduler needs a path that the workers can read, not standard input.")
    with _connect_scheduler(scheduler) if scheduler else nullcontext():
        if scheduler or scanning.is_large(path):
            table: InMemoryTable = PartitionedTable(path, options, is_remote=bool(scheduler))
        else:
            table = InMemoryTable(read_table(path, options))
        for line in summarize_notes(table.sample.table.notes):
            note(line)
        yield table
