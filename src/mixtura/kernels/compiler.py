"""How kernels are compiled: on first use, without the GIL, and cached on disk where that is possible."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from numba import config, njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import overload, register_jitable

# Kernels allocate nothing, so they need no reference counts. Full fastmath would remove NaN checks.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False, "no_cfunc_wrapper": True}

# Numba's cache watches only a kernel's own file, and is named after the kernel.
_SOURCE_CHECKSUM = zlib.crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


class _VerifiedCacheFile(IndexDataCacheFile):
    """Cache files in which each entry holds its key and a checksum.

    Numba writes the index before the data, so after a failed write the index can name the data file of
    another signature.
    """

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # Unpickling corrupt bytes can raise any exception type.
            return super()._load_index()
        return {}

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: Any) -> Any:
        if (entry := super().load(key)) is None:
            return None
        checksum, payload = entry
        if zlib.crc32(payload) != checksum:
            return None
        stored_key, data = pickle.loads(payload)
        return data if stored_key == key else None


class _FaultTolerantCache(FunctionCache):
    """A cache in which an unreadable entry is a miss and a failed write is ignored."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base method first loads Numba's function library, which compiled code does not need.
        with suppress(Exception):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):
            self._save_overload(signature, data)


def _raise_jit_disabled(*_: Any) -> NoReturn:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, but mixtura's kernels use SIMD intrinsics that require compilation. "
        "Unset NUMBA_DISABLE_JIT."
    )


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate an entry point: compile it on first call, release the GIL, and cache it on disk."""
    if config.DISABLE_JIT:
        return _raise_jit_disabled
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # No cache directory is writable.
        compiled._cache = _FaultTolerantCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that only compiled code calls."""
    return register_jitable(**_OPTIONS)(function)


def make_method_dispatcher(name: str) -> Callable[..., Any]:
    """Return a function that calls the method `name` of its first argument, a named tuple.

    Numba does not compile methods of named tuples, so the method is resolved from the type at compile time.
    """

    def call_method(*arguments: Any) -> Any:
        raise NotImplementedError(f"{name} runs in compiled code only")

    @overload(call_method, jit_options=_OPTIONS, strict=False)
    def select_implementation(owner: Any, *arguments: Any) -> Any:
        return getattr(owner.instance_class, name)

    return call_method
