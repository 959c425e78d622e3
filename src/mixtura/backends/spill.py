"""Temporary storage of values on disk."""

import io
import mmap
import pickle
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np

from mixtura.arrays import Array

_BUFFER_ALIGNMENT = 64  # bytes: a cache line, and the widest SIMD vector


class _Pickler(pickle.Pickler):
    """Stores a view of a memory-mapped file by reference, in `mapped_views`, instead of copying it."""

    mapped_views: list[Array]

    def persistent_id(self, value: object) -> int | None:
        base = value
        while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
            base = base.base
        if not isinstance(value, np.ndarray) or not isinstance(base, np.memmap) or base.filename is None:
            return None
        self.mapped_views.append(value)
        return len(self.mapped_views) - 1


class _Unpickler(pickle.Unpickler):
    mapped_views: list[Array]

    def persistent_load(self, index: int) -> Array:
        return self.mapped_views[index]


class SpillFile:
    """Values in an anonymous temporary file, which no crash leaves behind. Arrays are mapped on loading."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.mapped_views: list[Array] = []

    def __del__(self) -> None:
        self.file.close()

    def store_value(self, value: object) -> Callable[[], object]:
        """Write `value`, and return the function that loads it."""
        buffers: list[pickle.PickleBuffer] = []
        pickler = _Pickler(header := io.BytesIO(), protocol=5, buffer_callback=buffers.append)
        pickler.mapped_views = self.mapped_views
        pickler.dump(value)
        offset = self.file.seek(-self.file.tell() % mmap.ALLOCATIONGRANULARITY, io.SEEK_CUR)
        spans = []
        for content in header.getbuffer(), *(buffer.raw() for buffer in buffers):
            start = self.file.seek(-self.file.tell() % _BUFFER_ALIGNMENT, io.SEEK_CUR) - offset
            spans.append(slice(start, start + self.file.write(content)))
        self.file.write(b"\0")  # an empty last buffer does not extend the file to its aligned start
        self.file.flush()
        return partial(self._load_value, offset, spans)

    def _load_value(self, offset: int, spans: list[slice]) -> object:
        memory = memoryview(
            mmap.mmap(self.file.fileno(), spans[-1].stop, access=mmap.ACCESS_COPY, offset=offset)
        )
        unpickler = _Unpickler(io.BytesIO(memory[spans[0]]), buffers=[memory[span] for span in spans[1:]])
        unpickler.mapped_views = self.mapped_views
        return unpickler.load()
