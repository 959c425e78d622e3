"""Reading, transforming and writing point files, with known transforms instead of fitted ones."""

import gzip
import struct
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plyfile import PlyData

from mixtura.cli.point_files.dispatch import check_output_path, read_points, write_points
from mixtura.registration import Registration
from mixtura.tables.table import ReadOptions

IDENTITY = Registration(
    kind="affine",
    matrix=np.eye(3),
    translation=np.zeros(3),
    matches=np.arange(3),
    match_probability=np.ones(3),
    sigma=1.0,
    outliers=0.0,
    poor=None,
    converged=True,
    history=np.zeros(1),
)
ROTATION = replace(IDENTITY, matrix=np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]))
AFFINE = replace(IDENTITY, matrix=np.array([[2, 0.5, 0], [0, 1, 0.3], [0.7, 0, 0.5]]))
NONRIGID = replace(
    AFFINE,
    kind="nonrigid",
    field={
        "anchors": np.zeros((1, 3)),
        "factor": np.ones((1, 1)),
        "width": 1.0,
        "origin": np.zeros(3),
        "unit": 1.0,
        "bends": np.array([[0.3], [-0.2], [0.6]]),
    },
)
POINTS = np.array([[0.25, 0.5, 0.5], [1.5, 0.25, 0.5], [0.5, 1.25, 0.5], [1.25, 1.5, 0.5]])
COORDINATE_PROPERTIES = "property float x\nproperty float y\nproperty float z\n"
FACE_PROPERTY = "property list uchar int vertex_indices\n"


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def format_points(prefix="", suffix="", separator=" "):
    return "".join(prefix + separator.join(map(str, point)) + suffix + "\n" for point in POINTS.tolist())


def format_ply(declarations, body):
    return f"ply\nformat ascii 1.0\nelement vertex 4\n{COORDINATE_PROPERTIES}{declarations}end_header\n{body}"


def read_file(name, content=None):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_points(Path(name), ReadOptions(), None)


def convert_file(name, content, output_name, fit=IDENTITY):
    source = read_file(name, content)
    with open(output_name, "wb") as stream:
        return " ".join(write_points(source, fit, stream=stream, path=Path(output_name)))


def compute_expected_normals(fit, positions):
    """Return the unit normals of the transformed plane z = constant, from two transformed tangents."""
    tangents = [
        fit.transform(positions + step) - fit.transform(positions - step) for step in 1e-6 * np.eye(3)[:2]
    ]
    normals = np.cross(*tangents)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


@pytest.mark.parametrize(("byte_order", "encoding"), [("<", "little"), (">", "big")])
@pytest.mark.parametrize("faces", [[[0, 1, 2], [1, 2, 3]], [[0, 1, 2], [0, 1, 3, 2], []]])
def test_binary_ply_round_trip_is_byte_identical(byte_order, encoding, faces):
    content = (
        f"ply\nformat binary_{encoding}_endian 1.0\ncomment Größe 100%41\nobj_info scanner\n"
        f"element vertex 4\ncomment vertices\n{COORDINATE_PROPERTIES.replace('float', 'double')}"
        "property list ushort short views\nproperty ushort intensity\n"
        f"element face {len(faces)}\n{FACE_PROPERTY}property float quality\n"
        "element edge 1\nproperty int vertex1\nproperty int vertex2\nelement unused 0\nproperty int a\n"
        "end_header\n"
    ).encode()
    for count, point in enumerate(POINTS):
        content += struct.pack(f"{byte_order}3dH{count}hH", *point, count, *range(count), 300)
    for face in faces:
        content += struct.pack(f"{byte_order}B{len(face)}if", len(face), *face, 0.1)
    content += struct.pack(f"{byte_order}2i", 1, 2)
    assert convert_file("in.ply", content, "out.ply") == ""
    assert Path("out.ply").read_bytes() == content
    notes = convert_file("in.ply", content, "out.obj")
    assert all(name in notes for name in ("'views'", "'intensity'", "'quality'", "'edge'", "comments"))
    assert read_file("out.obj").faces == faces


def test_ascii_ply_keeps_other_elements_and_reports_untransformed_positions():
    declarations = "property list uchar int views\nelement camera 1\nproperty float view_px\n"
    content = format_ply(declarations, format_points(suffix=" 2 5 6") + "\n7\n").replace("\n", "\r\n")
    assert "camera.view_px" in convert_file("in.ply", content, "out.ply", ROTATION)
    output = PlyData.read("out.ply")
    assert output.text
    assert output["vertex"]["views"][3].tolist() == [5, 6]
    assert output["camera"]["view_px"].tolist() == [7]


@pytest.mark.parametrize("fit", [ROTATION, AFFINE, NONRIGID], ids=["rigid", "affine", "nonrigid"])
@pytest.mark.parametrize("pattern", ["n{}", "N{}", "normal_{}", "Normal{}", "{}_normal"])
@pytest.mark.parametrize("suffix", ["csv", "ply"])
def test_vertex_normals_are_perpendicular_to_the_transformed_surface(fit, pattern, suffix):
    names = [pattern.format(axis) for axis in "zxy"]
    content = {
        "csv": f"x,y,z,{','.join(names)}\n" + format_points(suffix=",1,0,0", separator=","),
        "ply": format_ply(
            "".join(f"property float {name}\n" for name in names), format_points(suffix=" 1 0 0")
        ),
    }[suffix]
    convert_file(f"in.{suffix}", content, f"out.{suffix}", fit)
    attributes = read_file(f"out.{suffix}").attributes
    actual = np.column_stack([attributes[pattern.format(axis)] for axis in "xyz"])
    np.testing.assert_allclose(actual, compute_expected_normals(fit, POINTS), atol=1e-5)


@pytest.mark.parametrize("output_name", ["out.ply", "out.obj"])
def test_face_normals_are_transformed_at_the_centroid(output_name):
    declarations = f"element face 2\n{FACE_PROPERTY}property float nx\nproperty float ny\nproperty float nz\n"
    content = format_ply(declarations, format_points() + "3 0 1 2 0 0 1\n3 1 3 2 0 0 1\n")
    convert_file("in.ply", content, output_name, NONRIGID)
    expected = compute_expected_normals(NONRIGID, POINTS[[[0, 1, 2], [1, 3, 2]]].mean(axis=1))
    np.testing.assert_allclose(read_file(output_name).face_normals, expected, atol=1e-5)


def test_shared_obj_normal_is_split_under_a_nonrigid_fit():
    content = format_points("v ") + "vt 0 0\nvn 0 0 1\nf 1/1/1 2/1/1 3/1/1\nf 2//-1 4//-1 3//-1\n"
    convert_file("in.obj", content, "out.obj", NONRIGID)
    actual = read_file("out.obj").table["nx", "ny", "nz"].to_numpy()
    np.testing.assert_allclose(actual, compute_expected_normals(NONRIGID, POINTS), atol=1e-5)
    assert "f 1/1/1 2/1/2 3/1/3\nf 2//2 4//4 3//3\n" in Path("out.obj").read_text()


def test_missing_normal_does_not_affect_other_rows():
    content = "x,y,z,nx,ny,nz,label\n1,2,3,1,0,0,a\n4,5,6,,,,b\n7,8,9,0,0,0,c\n"
    convert_file("in.csv", content, "out.csv", ROTATION)
    assert [row[3:] for row in pl.read_csv("out.csv").rows()] == [
        (0, 1, 0, "a"),
        (None, None, None, "b"),
        (0, 0, 0, "c"),
    ]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_obj_round_trip_is_byte_identical(newline):
    content = (
        b"# caf\xe9 C:\\models\\\nv 0.0 0.0 1.0 1 0 0\nmtllib a.mtl\no first\n  v 1.0 \\\n 0.0 1.0 # note\n"
        b"v 0.0 1.0 1.0\nvt 0 0\nvn 0.0 0.0 1.0\ng a\nf -3/1/1 -2/1/1 \\\n-1/1/1\no second\n"
        b"v 0.0 1.0 1.0\nv 5.0 5.0 5.0\nl 1 2\nf 1 2 3 -2"
    ).replace(b"\n", newline)
    assert convert_file("in.obj", content, "out.obj") == ""
    assert Path("out.obj").read_bytes() == content
    notes = convert_file("in.obj", content, "out.ply")
    assert all(name in notes for name in ("materials", "groups", "texture coordinates", "polylines"))
    output = read_file("out.ply")
    assert len(output.points) == 5
    assert [list(face) for face in output.faces] == [[0, 1, 2], [0, 1, 2, 3]]


@given(st.data())
def test_obj_to_ply_preserves_faces_and_float64_coordinates(data):
    points = []
    faces = []
    lines = []
    for point in data.draw(st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=1, max_size=8)):
        points.append(list(point))
        faces.append(data.draw(st.lists(st.integers(0, len(points) - 1), min_size=3, max_size=6)))
        offset = data.draw(st.sampled_from([1, -len(points)]))
        lines += ["v {} {} {}".format(*point), "f " + " ".join(str(index + offset) for index in faces[-1])]
    convert_file("in.obj", "\n".join(lines), "out.ply")
    output = PlyData.read("out.ply", mmap=False)
    assert [list(record) for record in output["vertex"].data] == points
    assert [face.tolist() for face in output["face"]["vertex_indices"]] == faces


def test_colors_and_normals_are_preserved_through_every_format():
    Path("0.csv").write_text(
        "X,Y,Z,R,G,B,Nx,Ny,Nz\n" + format_points(suffix=",255,51,0,0,0,1", separator=",")
    )
    for name, output_name in pairwise(["0.csv", "1.xyz", "2.ply", "3.obj", "4.parquet", "5.ply"]):
        convert_file(name, None, output_name)
    assert "v 0.25 0.5 0.5 1.0 0.2 0.0\n" in Path("3.obj").read_text()
    vertex = PlyData.read("5.ply")["vertex"].data
    assert vertex["red"].dtype == np.uint8
    assert vertex[["red", "green", "blue", "nx", "ny", "nz"]][0].tolist() == (255, 51, 0, 0, 0, 1)


def test_numeric_columns_are_written_to_ply_and_others_are_reported():
    content = "x,y,z,gps time,label,serial\n" + format_points(suffix=f",0.1,a,{2**60 + 1}", separator=",")
    assert "column 'label', column 'serial'." in convert_file("in.csv", content, "out.ply")
    assert PlyData.read("out.ply")["vertex"]["gps_time"].tolist() == [0.1] * 4


@pytest.mark.parametrize(
    ("content", "suffix", "format_name"),
    [
        (b"# .PCD v0.7\nVERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nDATA ascii\n1 2 3\n", "pcd", "PCD"),
        (b"VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nDATA ascii\n1 2 3\n", "pcd", "PCD"),
        (b"LASF" + bytes(20) + b"\x01\x04", "las", "LAS"),
        (b"ASTM-E57" + bytes(40), "e57", "E57"),
        (b"glTF\x02\0\0\0", "glb", "glTF"),
        (b'{"asset": {"version": "2.0"}}', "gltf", "glTF"),
        (b"solid a\n facet normal 0 0 1\n", "stl", "STL"),
        (bytes(80) + struct.pack("<I", 1) + bytes(50), "stl", "STL"),
        (b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", "off", "OFF"),
    ],
)
def test_unsupported_format_is_rejected_by_name(content, suffix, format_name):
    for name, file_content in {
        f"a.{suffix}": content,
        "a.txt": content,
        f"a.{suffix}.gz": gzip.compress(content),
    }.items():
        with pytest.raises(ValueError, match=f"the {format_name}.* format is not supported"):
            read_file(name, file_content)


def test_ply_with_a_bare_credit_line_is_read():
    content = format_ply("Created by an exporter\n", format_points())
    np.testing.assert_array_equal(read_file("a.ply", content).points, POINTS)


def test_meshes_are_detected_by_content():
    for content in format_ply("", format_points()), "# comment\n" + format_points("v "):
        np.testing.assert_array_equal(read_file("a.gz", gzip.compress(content.encode())).points, POINTS)
    with pytest.raises(ValueError, match="only tables"):
        check_output_path(Path("out.ply.gz"), 3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.obj", "v 1 2 3\n".encode("utf-16"), "UTF-16"),
        ("a.obj", "v 1 2 3\nv 1 2\n", "line 2: expected 3 coordinates"),
        ("a.obj", "v 1 2 3\nv 1 2 nan\n", "line 2: the vertex has a NaN"),
        ("a.obj", "v 1 2 3\nf 1 1 -2\n", "line 2: the index -2"),
        ("a.obj", "v 1 2 3\nf 1 1 2\n", "line 2: the vertex index 2"),
        ("a.ply", format_ply("", "1 2 3\n\n1 2\n1 2 3\n1 2 3\n"), "line 10: .* 'z'"),
        ("a.ply", format_ply("", "1 2 3\n1 nan 3\n1 2 3\n1 2 3\n"), "vertex 1 on line 9"),
        ("a.ply", format_ply("", format_points() + "1 2 3\n"), "line 12 exceeds"),
        ("a.ply", format_ply("property uchar red\n", format_points(suffix=" 300")), "line 9: .*300"),
        ("a.ply", format_ply(f"element face 1\n{FACE_PROPERTY}", format_points() + "3 0 1 4\n"), "index 4"),
        ("a.ply", format_ply("", "a" * 60).replace("ascii", "binary_big_endian"), "12 bytes exceed"),
        ("a.ply", format_ply("", "a" * 40).replace("ascii", "binary_big_endian"), "end-of-file"),
        ("a.xyz", format_points() + "1.5 2.5\n" + format_points(), "row 5"),
    ],
)
def test_malformed_file_error_names_the_cause(name, content, message):
    with pytest.raises(ValueError, match=message):
        read_file(name, content)
