"""The kernels on processors other than this one, and where no cache can be written."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mixtura

TESTS = Path(__file__).parent
SIMD_MODULES = ["bitset", "factor", "gaussian", "int16", "missing", "nearest_center", "sparse", "tiles"]
CPUS = {"generic": "", "haswell": "+avx,+avx2,+fma"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("cpu", CPUS)
def test_other_processors(cpu, tmp_path):
    if cpu == "haswell" and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor lacks AVX2")
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": CPUS[cpu], "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-x",
        "-p",
        "no:cacheprovider",
        *(TESTS / f"test_{module}.py" for module in SIMD_MODULES),
    ]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]


def test_install_with_no_writable_cache(tmp_path):
    """A regular file occupies each cache directory's path, so creating it fails even for root."""
    package = shutil.copytree(
        Path(mixtura.__file__).parent, tmp_path / "mixtura", ignore=shutil.ignore_patterns("__pycache__")
    )
    (blocked := package / "kernels" / "__pycache__").touch()
    settings = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    program = "import mixtura; print(mixtura.__file__, mixtura.KMeans(2).fit([[0.], [1.], [9.]]).inertia_)"
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert result.stdout.split() == [str(package / "__init__.py"), "0.5"], result.stderr
