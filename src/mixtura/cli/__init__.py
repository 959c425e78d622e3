"""The `mixtura` command."""

import sys

from mixtura.terminal import escape_controls


def note(line: str) -> None:
    """Print a diagnostic `line` to standard error. Standard output is reserved for results."""
    print(escape_controls(line), file=sys.stderr)
