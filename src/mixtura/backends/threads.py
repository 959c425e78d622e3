"""A thread pool for serial kernels that release the GIL.

Numba's threading layers hang after `fork` or abort under concurrent calls. This pool does neither.
"""

import functools
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController


class _ProcessState:
    """The state that a forked child must reset."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.n_workers = 0
        self.n_blas_limit_users = 0
        self.blas_limit: Any = None
        self.original_thread_limit = 1  # from before the BLAS limit was set


_state = _ProcessState()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: _ProcessState.__init__(_state))

_count_cores = functools.cache(cpu_count)


@functools.cache
def _get_controller(user_api: str) -> Any:
    return ThreadpoolController().select(user_api=user_api)


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: -1 means all cores, -2 all but one, and None the environment's limit."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _count_cores() + 1 + n_jobs)
    # Limiting a BLAS that uses OpenMP also lowers the limit of that runtime.
    return _state.original_thread_limit if _state.n_blas_limit_users else _read_thread_limit()


def _read_thread_limit() -> int:
    # An OpenMP runtime, which scikit-learn loads, reflects both OMP_NUM_THREADS and threadpoolctl's limits.
    if "sklearn" in sys.modules:
        limits = [library.num_threads for library in _get_controller("openmp").lib_controllers]
    else:
        limits = [int(count) for count in re.findall(r"^\d+", os.environ.get("OMP_NUM_THREADS", ""))]
    return max(1, min([_count_cores(), *limits]))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. More would compete with the pool, and their number changes the rounding."""
    with _state.lock:
        if not _state.n_blas_limit_users:
            _state.original_thread_limit = _read_thread_limit()
            _state.blas_limit = _get_controller("blas").limit(limits=1)
        _state.n_blas_limit_users += 1
    try:
        yield
    finally:
        with _state.lock:
            _state.n_blas_limit_users -= 1
            if not _state.n_blas_limit_users:
                _state.blas_limit.restore_original_limits()


def _run_worker(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def run_tasks(task: Callable[[int], None], n_tasks: int, n_threads: int) -> None:
    """Call `task(index)` for each index, on this thread and up to `n_threads - 1` workers.

    The caller runs tasks too, and waits only for those that have started, so a busy pool cannot block it.
    """
    indices = itertools.count()
    errors: list[BaseException] = []
    worker_locks = [threading.Lock() for _ in range(min(n_threads, n_tasks) - 1)]

    def consume_tasks() -> None:
        try:
            while not errors and (index := next(indices)) < n_tasks:
                task(index)
        except BaseException as error:
            errors.append(error)

    def consume_with_lock(lock: threading.Lock) -> None:
        with lock:
            consume_tasks()

    with _state.lock:
        while _state.n_workers < len(worker_locks):
            threading.Thread(target=_run_worker, args=(_state.jobs,), name="mixtura", daemon=True).start()
            _state.n_workers += 1
    for lock in worker_locks:
        _state.jobs.put(functools.partial(consume_with_lock, lock))
    consume_tasks()
    for lock in worker_locks:
        with lock:
            pass
    if errors:
        raise errors[0]
