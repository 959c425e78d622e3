"""Reporting the warnings of the image commands."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mixtura.cli import note
from mixtura.images.image_data import ImageWarning


@contextmanager
def report_image_warnings() -> Iterator[None]:
    """Print each distinct ImageWarning to standard error if the command succeeds."""
    with warnings.catch_warnings(record=True, action="always", category=ImageWarning) as records:
        yield
    for message in dict.fromkeys(str(record.message) for record in records):
        note(message)
