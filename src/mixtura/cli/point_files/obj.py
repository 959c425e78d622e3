"""Wavefront OBJ input and output.

trimesh and meshio convert a file to a mesh, which discards statements, and both misread negative indices.
This module parses `v`, `vn` and `f`, and copies all other statements byte for byte.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.cli.point_files.colors import convert_to_fractions
from mixtura.cli.point_files.column_names import (
    AXES,
    COLORS,
    NORMALS,
    find_color_columns,
    find_normal_columns,
)
from mixtura.cli.point_files.geometry import transform_normals
from mixtura.cli.point_files.point_file import PointFile
from mixtura.registration import Registration

_TOKEN = re.compile(rb"[^\s\\#]+")
# The meaning of the values after x, y and z in a `v` statement, by their count.
_VERTEX_ATTRIBUTES = {0: [], 1: ["w"], 3: COLORS, 4: [*COLORS, "alpha"]}
_STATEMENT_DESCRIPTIONS = {
    b"vt": "texture coordinates",
    b"g": "groups",
    b"o": "object names",
    b"s": "smoothing groups",
    b"l": "polylines",
    b"mtllib": "materials",
    b"usemtl": "materials",
}


class Statement(NamedTuple):
    line_number: int
    keyword: bytes
    text: bytes  # includes continuation lines, the comment and the line terminator

    def get_arguments(self) -> list[bytes]:
        return _TOKEN.findall(self.text.partition(b"#")[0])[1:]

    def replace_arguments(self, arguments: list[bytes]) -> bytes:
        """Return the text with its leading arguments replaced."""
        tokens = iter([self.keyword, *arguments])
        return _TOKEN.sub(lambda _: next(tokens), self.text, count=1 + len(arguments))


class Face(NamedTuple):
    line_number: int
    vertex_indices: list[int]
    normal_indices: list[int | None]


@dataclass
class ObjDocument:
    statements: list[Statement]
    normals: list[list[float]] = field(default_factory=list)
    faces: list[Face] = field(default_factory=list)

    def group_vertices_by_normal(self, vertex_count: int) -> list[list[int]]:
        """Return the distinct vertices that use each normal."""
        groups: list[dict[int, None]] = [{} for _ in self.normals]
        for face in self.faces:
            for vertex_index, normal_index in zip(face.vertex_indices, face.normal_indices, strict=True):
                if normal_index is not None:
                    groups[normal_index][vertex_index] = None
        # By convention, unreferenced normals pair with the vertices in order, as in a point cloud.
        if len(groups) == vertex_count and all(group.keys() <= {index} for index, group in enumerate(groups)):
            return [[index] for index in range(vertex_count)]
        return [list(group) for group in groups]


def _split_statements(content: bytes) -> Iterator[Statement]:
    lines = enumerate(content.splitlines(keepends=True), 1)
    for line_number, line in lines:
        parts = [line]
        while parts[-1].rstrip().endswith(b"\\") and b"#" not in parts[-1]:
            parts.append(next(lines, (0, b""))[1])
        text = b"".join(parts)
        keyword = _TOKEN.search(text.partition(b"#")[0])
        yield Statement(line_number, keyword[0] if keyword else b"", text)


def _parse_vector(statement: Statement) -> list[float]:
    values = [float(argument.decode(errors="replace")) for argument in statement.get_arguments()]
    if len(values) < len(AXES):
        raise ValueError(f"expected 3 coordinates, got {len(values)}")
    if statement.keyword == b"v" and not all(map(math.isfinite, values[:3])):
        raise ValueError("the vertex has a NaN or infinite coordinate")
    return values


def _resolve_index(token: bytes, preceding_count: int) -> int:
    """Convert to a zero-based index. A negative index is relative to the preceding statements."""
    index = int(token.decode(errors="replace"))
    if index == 0 or index < -preceding_count:
        raise ValueError(f"the index {index} is out of range")
    return index - 1 if index > 0 else preceding_count + index


def read_obj(content: bytes, name: str) -> PointFile:
    if b"\0" in content[:4]:
        raise ValueError("it is UTF-16 or binary. Save it as ASCII or UTF-8 text")
    document = ObjDocument(list(_split_statements(content)))
    keywords = dict.fromkeys(statement.keyword for statement in document.statements)
    if b"v" not in keywords:
        raise ValueError("it has no vertices")
    vertices: list[list[float]] = []
    for statement in document.statements:
        try:
            if statement.keyword == b"v":
                vertices.append(_parse_vector(statement))
            elif statement.keyword == b"vn":
                document.normals.append(_parse_vector(statement)[:3])
            elif statement.keyword == b"f":
                corners = [[*argument.split(b"/"), b"", b""] for argument in statement.get_arguments()]
                vertex_indices = [_resolve_index(corner[0], len(vertices)) for corner in corners]
                normal_indices = [
                    _resolve_index(corner[2], len(document.normals))
                    if corner[2] and b"vn" in keywords
                    else None
                    for corner in corners
                ]
                document.faces.append(Face(statement.line_number, vertex_indices, normal_indices))
        except ValueError as error:
            raise ValueError(f"line {statement.line_number}: {error}") from None
    for face in document.faces:
        for kind, indices, count in (
            ("vertex", face.vertex_indices, len(vertices)),
            ("normal", face.normal_indices, len(document.normals)),
        ):
            if invalid := [index + 1 for index in indices if index is not None and index >= count]:
                raise ValueError(f"line {face.line_number}: the {kind} index {invalid[0]} exceeds {count}")
    descriptions = [
        _STATEMENT_DESCRIPTIONS.get(keyword, f"{keyword.decode(errors='replace')!r} statements")
        for keyword in keywords
        if keyword not in (b"", b"v", b"vn", b"f")
    ]
    if b"#" in content:
        descriptions.append("comments")
    if any(len(vertex) - len(AXES) not in _VERTEX_ATTRIBUTES for vertex in vertices):
        descriptions.append("nonstandard values in 'v' statements")
    attributes = _collect_attributes(vertices)
    vertex_normals = _collect_vertex_normals(document, len(vertices))
    face_normals = None
    if vertex_normals is not None:
        attributes.update(zip(NORMALS, vertex_normals.T, strict=True))
    elif document.normals and (face_normals := _collect_face_normals(document)) is None:
        descriptions.append("normals that are neither per vertex nor per face")
    points = np.array([vertex[:3] for vertex in vertices])
    return PointFile(
        name=name,
        table=pl.DataFrame(dict(zip(AXES, points.T, strict=True)) | attributes),
        coordinate_columns=AXES,
        points=points,
        attributes=attributes,
        faces=[face.vertex_indices for face in document.faces],
        face_normals=face_normals,
        document=document,
        format_specific=list(dict.fromkeys(descriptions)),
    )


def _collect_attributes(vertices: list[list[float]]) -> dict[str, Array]:
    """Return the weights and colors, with NaN for vertices that have none."""
    attributes: dict[str, Array] = {}
    for index, vertex in enumerate(vertices):
        for name, value in zip(_VERTEX_ATTRIBUTES.get(len(vertex) - len(AXES), []), vertex[3:], strict=False):
            if name not in attributes:
                attributes[name] = np.full(len(vertices), np.nan)
            attributes[name][index] = value
    return attributes


def _collect_vertex_normals(document: ObjDocument, vertex_count: int) -> Array | None:
    """Return each vertex's normal (zero if it has none), or None if normals are not per vertex."""
    normals: dict[int, list[float]] = {}
    for normal, group in zip(document.normals, document.group_vertices_by_normal(vertex_count), strict=True):
        if any(normals.setdefault(index, normal) != normal for index in group):
            return None
    return np.array([normals.get(index, [0.0] * 3) for index in range(vertex_count)]) if normals else None


def _collect_face_normals(document: ObjDocument) -> Array | None:
    """Return each face's normal (zero if it has none), or None if normals are not per face."""
    normals = []
    for face in document.faces:
        distinct = {tuple(document.normals[index]) for index in face.normal_indices if index is not None}
        if len(distinct) > 1:
            return None
        normals.append(next(iter(distinct), (0.0, 0.0, 0.0)))
    return np.array(normals) if np.any(normals) else None


def _format_numbers(values: Iterable[float]) -> list[bytes]:
    return [b"%r" % value for value in values]


def rewrite_obj(source: PointFile, fit: Registration, stream: BinaryIO) -> None:
    """Write `source.document` with transformed `v` and `vn` statements.

    Under a non-rigid fit, a normal that several vertices share has a different result at each. It is
    written once per vertex, and the normal indices of the faces are renumbered.
    """
    document: ObjDocument = source.document
    groups = document.group_vertices_by_normal(len(source.points))
    split_normals = fit.field is not None and any(len(group) > 1 for group in groups)
    # An unreferenced normal has no position, so it is evaluated at vertex 0.
    groups = [(group if split_normals else group[:1]) or [0] for group in groups]
    pairs = [
        (normal_index, vertex_index) for normal_index, group in enumerate(groups) for vertex_index in group
    ]
    output_indices = {pair: index for index, pair in enumerate(pairs, 1)}
    normal_indices, vertex_indices = np.array(pairs, np.intp).reshape(-1, 2).T
    input_normals = np.reshape(document.normals, (-1, 3))[normal_indices]
    normals = iter(transform_normals(fit, input_normals, source.points[vertex_indices]).tolist())
    points = iter(fit.transform(source.points).tolist())
    copy_counts = map(len, groups)
    faces = iter(document.faces)
    for statement in document.statements:
        text = statement.text
        if statement.keyword == b"v":
            text = statement.replace_arguments(_format_numbers(next(points)))
        elif statement.keyword == b"vn":
            copies = [
                statement.replace_arguments(_format_numbers(next(normals))) for _ in range(next(copy_counts))
            ]
            text = (b"" if text.endswith((b"\n", b"\r")) else b"\n").join(copies)
        elif statement.keyword == b"f" and split_normals:
            face = next(faces)
            corners = statement.get_arguments()
            for index, normal_index in enumerate(face.normal_indices):
                if normal_index is not None:
                    output_index = output_indices[normal_index, face.vertex_indices[index]]
                    corners[index] = b"%s/%d" % (corners[index].rpartition(b"/")[0], output_index)
            text = statement.replace_arguments(corners)
        stream.write(text)


def write_obj(point_file: PointFile, stream: BinaryIO) -> list[str]:
    """Write vertices, colors, normals and faces, and return descriptions of the omitted content."""
    attributes = point_file.attributes
    vertices = point_file.points
    if color_names := find_color_columns(attributes):
        colors = convert_to_fractions(np.column_stack([attributes[name] for name in color_names]))
        vertices = np.hstack([vertices, colors])
    normal_names = next(iter(find_normal_columns(attributes, point_file.coordinate_columns)), [])
    omitted = point_file.describe_omitted(color_names + normal_names)
    normals = point_file.face_normals
    if normal_names:
        if normals is not None:
            omitted.append("face normals")
        normals = np.column_stack([attributes[name] for name in normal_names])
    for vertex in vertices.tolist():
        has_color = all(map(math.isfinite, vertex))
        stream.write(b"v %s\n" % b" ".join(_format_numbers(vertex if has_color else vertex[:3])))
    for normal in [] if normals is None else np.nan_to_num(normals).tolist():
        stream.write(b"vn %s\n" % b" ".join(_format_numbers(normal)))
    for face_number, face in enumerate(point_file.faces, 1):
        numbers = [int(index) + 1 for index in face]
        if normals is None:
            corners = [b"%d" % number for number in numbers]
        else:
            corners = [b"%d//%d" % (number, number if normal_names else face_number) for number in numbers]
        stream.write(b"f %s\n" % b" ".join(corners))
    return omitted
