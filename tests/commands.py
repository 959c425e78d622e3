"""Running the command line inside the test's own process."""

import contextlib
import io
import json
import signal
import sys
import warnings
from typing import NamedTuple
from unittest import mock

from mixtura.cli.app import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments, stdin=b"", is_terminal=False):
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    out.isatty = lambda: is_terminal
    with (
        mock.patch.multiple(
            sys, argv=["mixtura", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin))
        ),
        mock.patch.object(signal, "signal"),
        mock.patch("gc.set_threshold"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(),
    ):
        try:
            main()
        except SystemExit as stop:
            return Result(stop.code or 0, out.buffer.getvalue().decode(), err.getvalue())


def assert_refused(result, message):
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1), result
    assert message in result.err


def run_fit(*arguments, **options):
    result = run("fit", *arguments, "--json", **options)
    assert result.status == 0, result.err
    return json.loads(result.out)
