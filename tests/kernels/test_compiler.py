"""The kernel cache never makes a call fail."""

import errno
import os
import subprocess
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from mixtura.kernels.compiler import kernel


@pytest.fixture(autouse=True)
def use_temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def make_kernel():
    """Return a new dispatcher for the same function, as a new process would create."""

    def double(value):
        return value + value

    return kernel(double)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: data[:200] + bytes(50) + data[250:]],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_cache_file_is_replaced(pattern, corrupt, tmp_path):
    make_kernel()(1)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    assert make_kernel()(2) == 4
    reloaded = make_kernel()
    assert reloaded(3) == 6
    assert reloaded.stats.cache_hits


def test_failed_write_is_ignored_and_leaves_no_wrong_entry(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    make_kernel()(1)
    next(tmp_path.rglob("*.nbi")).unlink()
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
    assert make_kernel()(0.25) == 0.5  # The index now maps float64 to the data file for int64.
    assert make_kernel()(0.25) == 0.5


def test_disabled_jit_is_named():
    program = "import mixtura; mixtura.KMeans(1, n_init=1).fit([[0.0], [1.0]])"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "Unset NUMBA_DISABLE_JIT" in result.stderr.splitlines()[-1]
