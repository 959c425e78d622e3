"""The format-independent content of a point set file."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from mixtura.arrays import Array


@dataclass
class PointFile:
    name: str
    table: pl.DataFrame  # one row per point; a text table's values are unparsed
    coordinate_columns: list[str]
    points: Array  # (n_points, n_dimensions), float64
    attributes: dict[str, Array]  # the numeric columns other than the coordinates
    faces: Any = ()  # a sequence of zero-based vertex indices per polygon
    face_normals: Array | None = None  # (n_faces, 3)
    document: Any = None  # the parsed PLY or OBJ file, for output in the same format
    format_specific: list[str] = field(default_factory=list)  # describes what only `document` stores
    has_header: bool = True
    separator: str = ","
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)

    def describe_omitted(self, written_columns: list[str]) -> list[str]:
        """Describe the non-coordinate columns that are not in `written_columns`."""
        written = {*self.coordinate_columns, *written_columns}
        return [f"column {name!r}" for name in self.table.columns if name not in written]
