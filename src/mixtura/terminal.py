"""Escaping of text that a terminal would interpret."""

import re

# C0 and C1 controls, and the bidirectional overrides and isolates that reorder a line.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str, keep: str = "") -> str:
    """Replace each control character that is not in `keep` by its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1], text)
