"""Use of Polars in a forked process.

A child that is forked after Polars has started its thread pool has the pool's locks but not its threads, so
it blocks on its first query. Such a child sends its queries to a new interpreter instead.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

_SERVER_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from mixtura.forking import _serve_calls; _serve_calls()"
)


class _Server:
    """A subprocess that evaluates pickled calls until its standard input closes."""

    def __init__(self) -> None:
        import threading

        self.lock = threading.Lock()
        self.process: Any = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        import pickle
        import subprocess

        with self.lock:
            # An interrupted call would leave its reply in the pipe, so only a finished one keeps the process.
            process: Any = self.process or subprocess.Popen(
                [sys.executable, "-c", _SERVER_PROGRAM, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            self.process = None
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
            self.process = process
        if error is not None:
            raise error
        return result


def _serve_calls() -> None:
    import pickle

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply: tuple[Any, Exception | None] = function(*arguments), None
        except Exception as error:
            reply = None, error
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


_server: _Server | None = None


def _replace_server() -> None:
    global _server
    _server = _Server() if "polars" in sys.modules else None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_replace_server)


def call_polars[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that uses Polars. Its arguments and its result must contain no Polars object."""
    return function(*arguments) if _server is None else _server.call(function, arguments)
