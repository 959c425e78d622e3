import os
import sys
import warnings
from importlib import import_module

SUITES = (
    "gaussian",
    "kmeans",
    "resources",
    "defaults",
    "features",
    "optima",
    "selection",
    "discrete",
    "images",
    "registration",
    "large",
    "scaling",
    "inference",
    "breadth",
)

# These variables pin OpenBLAS to an older CPU's kernels, which slows the peers. It reads them at load time.
for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(name, None)

if __name__ == "__main__":  # Dask's workers import this module too
    if unknown_suites := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"Unknown suite {unknown_suites.pop()!r}. The suites are {', '.join(SUITES)}.")
    warnings.simplefilter("ignore")
    for suite in sys.argv[1:] or SUITES:
        module = import_module(f"benchmarks.{suite}")
        print(f"\n## {module.__doc__.splitlines()[0]}", flush=True)
        module.main()
