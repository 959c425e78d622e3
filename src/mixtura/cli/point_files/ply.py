"""PLY input and output through plyfile."""

import io
import re
import tempfile
from typing import Any, BinaryIO
from urllib.parse import unquote, unquote_to_bytes

import numpy as np
import polars as pl
from plyfile import PlyData, PlyElement, PlyListProperty, PlyParseError, PlyProperty

from mixtura.arrays import Array
from mixtura.cli.point_files.colors import convert_to_uint8
from mixtura.cli.point_files.column_names import (
    AXES,
    COLORS,
    NORMALS,
    find_axis_columns,
    find_color_columns,
    find_normal_columns,
)
from mixtura.cli.point_files.geometry import compute_centroids, transform_normals
from mixtura.cli.point_files.point_file import PointFile
from mixtura.registration import Registration

_INDEX_PROPERTIES = "vertex_indices", "vertex_index"
_TRIANGLE_LIST_LENGTHS = {"face": {"vertex_indices": 3, "vertex_index": 3, "texcoord": 6}}
_SCALAR_TYPES = "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"
_POSE_PROPERTY = re.compile(r"(?i)[xyz]|view_p[xyz]|rot_\d|t[xyz]|.*normal.*|n[xyz]")


class _ScalarProperty(PlyProperty):
    """plyfile 1.1 writes the scalars of an element with a list in native byte order, whatever the header."""

    def _write_bin(self, data: Any, stream: BinaryIO, byte_order: str) -> None:
        stream.write(np.array(data, self.dtype(byte_order)).tobytes())


def _escape_header(text: bytes) -> bytes:
    """Percent-encode non-ASCII bytes, which plyfile rejects. `_write_document` decodes them."""
    return re.sub(rb"[%\x80-\xff]", lambda match: b"%%%02X" % match[0][0], text)


def _parse_document(content: bytes) -> tuple[PlyData, list[int]]:
    """Return the document and, for an ASCII file, the line number of each record."""
    if not (terminator := re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r)", content)):
        raise ValueError("it has no end_header line")
    header_lines = [line.strip() for line in content[: terminator.end()].splitlines()]
    # Old versions of Blender write their credit without the keyword of a comment.
    header_lines = [b"comment " + line if line.startswith(b"Created by") else line for line in header_lines]
    header = _escape_header(b"\n".join([*header_lines, b""]))
    body = content[terminator.end() :]
    if re.search(rb"(?m)^format\s+ascii", header):
        # The text often has more digits than the declared float32.
        header = re.sub(rb"(?m)^property\s+float(32)?\s+([xyzXYZ])$", rb"property double \2", header)
        lines = enumerate(body.splitlines(), len(header_lines) + 1)
        records = {line_number: line for line_number, line in lines if line.strip()}
        line_numbers = list(records)
        document = _parse_ascii(header, records)
        if (record_count := sum(element.count for element in document)) < len(records):
            raise ValueError(f"line {line_numbers[record_count]} exceeds the element counts in the header")
        return document, line_numbers
    # plyfile vectorizes only memory-mapped reads, which need a real file and fixed list lengths.
    with tempfile.TemporaryFile() as stream:
        stream.writelines([header, body])
        stream.seek(0)
        try:
            document = PlyData.read(stream, known_list_len=_TRIANGLE_LIST_LENGTHS)
        except PlyParseError:
            stream.seek(0)
            document = PlyData.read(stream)
        if (surplus := stream.read()).strip(b"\0\r\n\t "):
            raise ValueError(f"{len(surplus)} bytes exceed the element counts in the header")
        for element in document:
            element.data = np.array(element.data)
    return document, []


def _parse_ascii(header: bytes, records: dict[int, bytes]) -> PlyData:
    """Parse `records`, keyed by line number, and name the line in an error."""
    stream = io.StringIO(b"\n".join([header.rstrip(), *records.values(), b""]).decode("ascii", "replace"))
    try:
        return PlyData.read(stream)
    except (PlyParseError, OverflowError) as error:
        record_count = stream.getvalue().count("\n", 0, stream.tell()) - header.count(b"\n")
        location = f"line {list(records)[record_count - 1]}: " if record_count > 0 else ""
        raise ValueError(f"{location}{error}") from None


def _get_scalars(element: PlyElement) -> dict[str, Array]:
    return {
        item.name: element[item.name].astype(item.val_dtype)
        for item in element.properties
        if not isinstance(item, PlyListProperty)
    }


def _get_index_property(element: PlyElement) -> str | None:
    lists = (item.name for item in element.properties if isinstance(item, PlyListProperty))
    return next((name for name in lists if name.lower() in _INDEX_PROPERTIES), None)


def read_ply(content: bytes, name: str) -> PointFile:
    try:
        document, line_numbers = _parse_document(content)
    except PlyParseError as error:
        raise ValueError(str(error)) from None
    if "vertex" not in document or not document["vertex"].count:
        raise ValueError("it has no vertices")
    vertex = document["vertex"]
    scalars = _get_scalars(vertex)
    if len(coordinate_columns := find_axis_columns(scalars, name)) != len(AXES):
        raise ValueError(f"the vertex element needs the properties x, y and z, but has {list(scalars)}")
    columns = [
        pl.Series(unquote(item.name), scalars[item.name])
        if item.name in scalars
        else pl.Series(unquote(item.name), [values.tolist() for values in vertex[item.name]])
        for item in vertex.properties
    ]
    points = np.column_stack([scalars.pop(axis) for axis in coordinate_columns]).astype(np.float64)
    if len(invalid := np.flatnonzero(~np.isfinite(points).all(axis=1))):
        offset = sum(element.count for element in document.elements[: document.elements.index(vertex)])
        location = f" on line {line_numbers[offset + invalid[0]]}" if line_numbers else ""
        raise ValueError(f"vertex {invalid[0]}{location} has a NaN or infinite coordinate")
    result = PointFile(
        name=name,
        table=pl.DataFrame(columns),
        coordinate_columns=coordinate_columns,
        points=points,
        attributes={unquote(key): values for key, values in scalars.items()},
        document=document,
    )
    for element in document:
        if element.name == "face" and element.count and (index_property := _get_index_property(element)):
            _read_faces(element, index_property, result)
        elif element is not vertex and element.count:
            result.format_specific.append(f"element {unquote(element.name)!r}")
    if document.comments or document.obj_info or any(element.comments for element in document):
        result.format_specific.append("header comments")
    return result


def _read_faces(element: PlyElement, index_property: str, result: PointFile) -> None:
    """Store the faces and face normals of `element` in `result`."""
    faces = element[index_property]
    indices = np.concatenate(faces) if faces.dtype == object else faces.ravel()
    if len(invalid := indices[(indices < 0) | (indices >= len(result.points))]):
        raise ValueError(
            f"a face has the vertex index {invalid[0]}, but there are {len(result.points)} vertices"
        )
    result.faces = faces
    normal_names = next(iter(find_normal_columns(_get_scalars(element), AXES)), [])
    if normal_names:
        result.face_normals = np.column_stack([element[name] for name in normal_names])
    result.format_specific += [
        f"face property {unquote(item.name)!r}"
        for item in element.properties
        if item.name not in (index_property, *normal_names)
    ]


def _replace_properties(element: PlyElement, updates: dict[str, Array]) -> PlyElement:
    """Copy `element` with the values and types of the scalar properties in `updates`."""
    columns = {item.name: updates.get(item.name, element[item.name]) for item in element.properties}
    properties = [
        item
        if isinstance(item, PlyListProperty)
        else _ScalarProperty(item.name, columns[item.name].dtype.str[1:])
        for item in element.properties
    ]
    result = PlyElement(element.name, properties, element.count, element.comments)
    result.data = _make_records(columns, element.count)
    return result


def _make_records(columns: dict[str, Array], count: int) -> Array:
    records = np.empty(count, [(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
    for name, values in columns.items():
        records[name] = values
    return records


def _write_document(document: PlyData, stream: BinaryIO) -> None:
    buffer = io.BytesIO()
    document.write(buffer)
    stream.write(unquote_to_bytes(document.header))
    stream.write(buffer.getbuffer()[len(document.header) :])


def rewrite_ply(source: PointFile, fit: Registration, stream: BinaryIO) -> list[str]:
    """Write `source.document` with transformed coordinates and normals, and return notes for the user."""
    document = source.document
    elements = []
    untransformed = []
    for element in document:
        updates: dict[str, Array] = {}
        if element.name == "vertex":
            updates.update(zip(source.coordinate_columns, fit.transform(source.points).T, strict=True))
        for names in find_normal_columns(_get_scalars(element), AXES):
            if element.name == "vertex":
                positions = source.points
            elif element.name == "face" and len(source.faces):
                positions = compute_centroids(source.points, source.faces)
            elif fit.field is None:  # the Jacobian is constant
                positions = np.zeros((element.count, len(AXES)))
            else:
                continue
            normals = transform_normals(fit, np.column_stack([element[name] for name in names]), positions)
            for name, values in zip(names, normals.T, strict=True):
                updates[name] = values.astype(np.promote_types(element[name].dtype, np.float32))
        untransformed += [
            f"{element.name}.{item.name}"
            for item in element.properties
            if element.count and item.name not in updates and _POSE_PROPERTY.fullmatch(item.name)
        ]
        elements.append(_replace_properties(element, updates))
    result = PlyData(
        elements,
        text=document.text,
        byte_order=document.byte_order,
        comments=document.comments,
        obj_info=document.obj_info,
    )
    _write_document(result, stream)
    return [f"Copied without applying the transform: {', '.join(untransformed)}."] if untransformed else []


def _convert_to_ply_type(values: Array) -> Array | None:
    """Return `values` in a PLY scalar type, or None if no type represents them exactly."""
    if values.dtype.str[1:] in _SCALAR_TYPES:
        return values
    for dtype in (np.int32, np.float64) if values.dtype.kind in "iub" else (np.float64,):
        converted = values.astype(dtype)
        if values.dtype.kind == "f" or converted.tolist() == values.tolist():
            return converted
    return None


def write_ply(point_file: PointFile, stream: BinaryIO) -> list[str]:
    """Write a binary PLY file, and return descriptions of the omitted content."""
    attributes = dict(point_file.attributes)
    standard_names: dict[str, str] = {}
    if normal_sets := find_normal_columns(attributes, point_file.coordinate_columns):
        standard_names.update(zip(normal_sets[0], NORMALS, strict=True))
    if color_names := find_color_columns(attributes):
        colors = convert_to_uint8(np.column_stack([attributes[name] for name in color_names]))
        attributes.update(zip(color_names, colors.T, strict=True))
        standard_names.update(zip(color_names, COLORS, strict=True))
        if colors.dtype == np.uint8 and "alpha" in attributes:
            attributes["alpha"] = convert_to_uint8(attributes["alpha"])
    columns = dict(zip(AXES, point_file.points.T, strict=True))
    written_columns = []
    for name, values in attributes.items():
        property_name = _escape_header("_".join(standard_names.get(name, name).split()).encode()).decode()
        converted = _convert_to_ply_type(values)
        if property_name and property_name not in columns and converted is not None:
            columns[property_name] = converted
            written_columns.append(name)
    elements = [PlyElement.describe(_make_records(columns, len(point_file.points)), "vertex")]
    if face_count := len(point_file.faces):
        columns = {"vertex_indices": np.fromiter(point_file.faces, object, face_count)}
        if point_file.face_normals is not None:
            columns.update(zip(NORMALS, point_file.face_normals.T, strict=True))
        length_type = "u1" if max(map(len, point_file.faces)) <= np.iinfo(np.uint8).max else "u4"
        records = _make_records(columns, face_count)
        elements.append(PlyElement.describe(records, "face", len_types={"vertex_indices": length_type}))
    _write_document(PlyData(elements), stream)
    return point_file.describe_omitted(written_columns)
