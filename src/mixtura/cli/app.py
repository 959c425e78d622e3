"""The entry point: command registration, signal handling and one-line error messages."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import mixtura
from mixtura import files
from mixtura.cli import note
from mixtura.cli.commands import fit, predict, quantize, register, sample, segment
from mixtura.cli.commands.options import option

_ERROR_STATUS = 2
_SIGNAL_STATUS_BASE = 128  # the shell's convention: 128 + the signal number
_TERMINATION_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_SHOW_CURSOR = b"\x1b[?25h\n"
_GC_THRESHOLD = 200_000  # at the default threshold, garbage collection takes a fifth of the import time

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command_module in fit, predict, sample, quantize, segment, register:
    app.command(command_module.__name__.rpartition(".")[2])(command_module.run_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"mixtura {mixtura.__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def print_overview(
    context: typer.Context,
    version: Annotated[
        bool, option("Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Cluster tables, compress images and align point sets, with mixture models and EM.

    \b
    Examples:
      mixtura fit --example iris
      mixtura fit table.csv --report report.html --labels labeled.csv -o table.model
      mixtura predict table.model new.csv
      mixtura quantize photo.jpg -k 64 -o small.png
      mixtura register scan.ply reference.ply -o moved.ply
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


def _exit_on_signal(signal_number: int, _: object) -> NoReturn:
    """Exit immediately, since the JIT compiler could suppress an exception."""
    files.remove_temporary_files()
    with suppress(OSError):  # after SIGHUP, the terminal is closed
        os.write(2, _SHOW_CURSOR if sys.stderr.isatty() else b"")  # a progress bar hides the cursor
    os._exit(_SIGNAL_STATUS_BASE + signal_number)


def _exit_with_error(message: str) -> NoReturn:
    note(f"mixtura: {' '.join(message.split())}")
    sys.exit(_ERROR_STATUS)


def main() -> None:
    for signal_number in signal.Signals:
        is_ignored = signal.getsignal(signal_number) == signal.SIG_IGN  # as SIGHUP is under nohup
        if signal_number.name in _TERMINATION_SIGNALS and not is_ignored:
            signal.signal(signal_number, _exit_on_signal)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe cannot encode every character
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the final collection, which takes as long
    warnings.simplefilter("ignore", UserWarning)  # the summary and the notes repeat these warnings
    try:
        status = app(prog_name="mixtura", standalone_mode=False)
    except typer.BadParameter.__base__ as error:  # type: ignore[misc]  # any usage error
        _exit_with_error(error.format_message())
    except ValueError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        _exit_with_error("Out of memory.")
    sys.exit(status)
