"""The encoding of a state: a zip of `model.json` and the `.npy` arrays that it names. It holds no code."""

import json
import os
import zipfile
import zlib
from collections import namedtuple
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from mixtura.arrays import Array
from mixtura.files import Location, written
from mixtura.serialization.state import FORMAT_VERSION, State, SupportsState

_FORMAT_NAME = "mixtura"
_INDEX_NAME = "model.json"
_MAX_INLINE_SIZE = 64  # a smaller array is faster to write and to read as JSON than as a zip member
_DECODING_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    ValueError,
    TypeError,
    EOFError,
    AttributeError,
    RuntimeError,
    OSError,
)


def write_state(state: State, path: Location | BinaryIO) -> None:
    """Write `state` to a path, atomically, or to a stream."""
    arrays: list[Array] = []
    index = {"format": _FORMAT_NAME, "version": FORMAT_VERSION} | _encode_state(state, arrays)
    with written(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX_NAME), json.dumps(index, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_state(path: Location | BinaryIO) -> tuple[State, int]:
    """Return the state as it was written, and the version of its format."""
    with open(path, "rb") if isinstance(path, str | os.PathLike) else path as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                index = json.loads(archive.read(_INDEX_NAME))
                version = index["version"]
                if index["format"] != _FORMAT_NAME or version < 1:
                    raise KeyError(_FORMAT_NAME)
                if version <= FORMAT_VERSION:
                    return _decode_state(index, archive), version
        except _DECODING_ERRORS:
            stream.seek(0)
            has_index = _INDEX_NAME.encode() in stream.read(64)
            cause = "truncated or damaged" if has_index else "not a saved mixtura model"
            raise ValueError(f"{path} is {cause}.") from None
    raise ValueError(
        f"{path} is in format version {version}, newer than this mixtura's {FORMAT_VERSION}. Upgrade mixtura."
    )


def _encode_state(state: State, arrays: list[Array]) -> dict[str, Any]:
    def encode_argument(value: object) -> object:
        try:
            return _encode(value, arrays)
        except TypeError:
            return {"code": type(value).__name__}

    return {
        "class": state.class_name,
        "arguments": {name: encode_argument(value) for name, value in state.arguments.items()},
        "attributes": {name: _encode(value, arrays) for name, value in state.attributes.items()},
        "unset": state.unset,
        "fit_arguments": {name: encode_argument(value) for name, value in state.fit_arguments.items()},
    }


def _decode_state(index: dict[str, Any], archive: zipfile.ZipFile) -> State:
    def decode_values(values: dict[str, Any]) -> dict[str, Any]:
        """An argument that was code is omitted."""
        return {
            name: _decode(value, archive)
            for name, value in values.items()
            if not (isinstance(value, dict) and "code" in value)
        }

    return State(
        class_name=index["class"],
        arguments=decode_values(index["arguments"]),
        attributes=decode_values(index["attributes"]),
        unset=list(index.get("unset", [])),
        fit_arguments=decode_values(index.get("fit_arguments", {})),
    )


def _encode(value: Any, arrays: list[Array]) -> object:
    """Return the JSON form of `value`, and append its large arrays to `arrays`."""

    def encode_items(items: Iterable[object]) -> list[object]:
        return [_encode(item, arrays) for item in items]

    match value:
        case np.generic():
            return _encode(value.item(), arrays)
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case None | str() | int() | float():
            return value
        case list():
            return encode_items(value)
        case tuple() if hasattr(value, "_fields"):
            return {"tuple": encode_items(value), "fields": value._fields}
        case tuple():
            return {"tuple": encode_items(value)}
        case Mapping():
            return {"dict": [encode_items(pair) for pair in value.items()]}
        case set() | frozenset():
            return {"set": encode_items(sorted(value))}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case np.random.RandomState():
            return {"random": _encode(value.get_state(), arrays)}
        case object(__array__=_):
            return _encode_array(np.asarray(value), arrays)
        case SupportsState():
            return {"state": _encode_state(value.to_state(), arrays)}
    raise TypeError(f"A {type(value).__name__} is not plain data, and cannot be saved.")


def _encode_array(array: Array, arrays: list[Array]) -> object:
    if array.dtype == object:
        return {"objects": _encode(array.tolist(), arrays)}
    if array.dtype == np.float64 and 0 < array.size <= _MAX_INLINE_SIZE and np.isfinite(array).all():
        return {"numbers": array.tolist()}
    arrays.append(array if array.flags.forc else array.copy())
    return {"array": len(arrays) - 1}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return [_decode(item, archive) for item in value]
        case {"array": number}:
            with archive.open(f"{number}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"numbers": items}:
            return np.array(items, np.float64)
        case {"tuple": items, "fields": fields}:
            return _make_named_tuple(tuple(fields), _decode(items, archive))
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"set": items}:
            return set(items)
        case {"range": bounds}:
            return range(*bounds)
        case {"objects": items}:
            return np.array(_decode(items, archive), object)
        case {"float": text}:
            return float(text)
        case {"random": state}:
            random_state = np.random.RandomState()
            random_state.set_state(_decode(state, archive))
            return random_state
        case {"state": index}:
            return _decode_state(index, archive)
        case {"model": parts}:  # version 1
            return State(*_decode(parts, archive))
        case dict():
            raise KeyError(value)
    return value


@cache
def _get_named_tuple_type(fields: tuple[str, ...]) -> type:
    """Return a named tuple class that pickles by its fields, since it has no importable name."""

    def reduce_instance(instance: tuple[object, ...]) -> tuple[object, ...]:
        return _make_named_tuple, (fields, tuple(instance))

    base = namedtuple("Parameters", fields)  # type: ignore[misc]
    return type("Parameters", (base,), {"__slots__": (), "__reduce__": reduce_instance})


def _make_named_tuple(fields: tuple[str, ...], values: Iterable[object]) -> object:
    return _get_named_tuple_type(fields)(*values)
