"""Checkpoints. The seed and the results of the E steps determine a fit, so only those are stored.

A resumed fit runs from its start, and reads each E step from the file until the file ends. No state of the
loop or of the search is saved, and the result is bitwise identical.
"""

import hashlib
import io
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mixtura.arrays import Array, flatten
from mixtura.backends.protocol import Backend, Cost, LocalBackend
from mixtura.files import Location, written
from mixtura.serialization.archive import read_state, write_state
from mixtura.serialization.state import State

_SIGNATURE = b"mixtura checkpoint 2\n"
_SEED_BYTES = 4
_LENGTH_BYTES = 8


def _hash_values(tree: object) -> str:
    return hashlib.sha256(flatten(tree).tobytes()).hexdigest()


class CheckpointedBackend(Backend):
    """Records each E step on `data` in `file`, as its length followed by an archive."""

    def __init__(self, data: Backend, file: BinaryIO) -> None:
        self.data = data
        self.file = file
        self.is_verified = False
        self.n_rows = data.n_rows
        self.total_weight = data.total_weight

    def reduce[T](self, function: Callable[..., T], *arguments: object, cost: Cost = Cost()) -> T:
        if getattr(function, "__name__", "") != "sweep":
            return self.data.reduce(function, *arguments, cost=cost)
        offset = self.file.tell()
        key = _hash_values(arguments)
        record = self._read_record()
        if record and self.is_verified and record["key"] == key:
            return record["stats"]
        stats = self.data.reduce(function, *arguments, cost=cost)
        if record and not self.is_verified:  # the first E step is recomputed, to verify the data
            if _hash_values(record["stats"]) != _hash_values(stats):
                raise ValueError(
                    f"The checkpoint {self.file.name} is of another fit: its data, settings or processor "
                    "type differ. Delete it, or choose another name."
                )
        else:
            write_state(State("sweep", {"key": key, "stats": stats}, {}), content := io.BytesIO())
            self.file.truncate(self.file.seek(offset))
            self.file.write(content.tell().to_bytes(_LENGTH_BYTES) + content.getvalue())
            self.file.flush()
        self.is_verified = True
        return stats

    def _read_record(self) -> dict[str, Any] | None:
        """Return None at the end of the file, or at a record that a crash truncated."""
        size = int.from_bytes(self.file.read(_LENGTH_BYTES))
        content = self.file.read(min(size, os.fstat(self.file.fileno()).st_size))
        try:
            return read_state(io.BytesIO(content))[0].arguments
        except ValueError:
            return None

    def map[T](self, function: Callable[..., T], *arguments: object, cost: Cost = Cost()) -> T:
        return self.data.map(function, *arguments, cost=cost)

    def take(self, indices: Array) -> LocalBackend:
        return self.data.take(indices)

    def locate(self, targets: Array) -> Array:
        return self.data.locate(targets)

    def load_all(self) -> LocalBackend:
        return self.data.load_all()

    def map_tasks[T](self, function: Callable[..., T], tasks: Sequence[tuple[object, ...]]) -> list[T]:
        return self.data.map_tasks(function, tasks)


@contextmanager
def open_checkpoint(data: Backend, path: Location | None, seed: object) -> Iterator[tuple[Backend, object]]:
    """Yield the data to fit and the seed, which is the file's unless `seed` is an integer.

    The file is removed if the block succeeds.
    """
    if path is None:
        yield data, seed
        return
    if not Path(path).exists():
        with written(path) as stream:
            stream.write(_SIGNATURE + secrets.token_bytes(_SEED_BYTES))
    with open(path, "r+b") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise ValueError(f"{path} exists and is not a checkpoint of this release. Choose another name.")
        stored_seed = int.from_bytes(file.read(_SEED_BYTES))
        yield CheckpointedBackend(data, file), seed if isinstance(seed, int | np.integer) else stored_seed
    Path(path).unlink()
