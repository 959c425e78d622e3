import itertools
import json
from unittest import mock

import numpy as np
import pytest
from commands import assert_refused, run
from scipy.spatial.transform import Rotation

from mixtura import registration
from mixtura.cli.point_files.dispatch import read_points
from mixtura.tables.table import ReadOptions

SOURCE = np.random.default_rng(0).random((40, 3)).round(4) * [30, 20, 5] + [500_000, 4_000_000, 100]
SOURCE[7] = SOURCE[2]  # a duplicate and unused vertices, which mesh libraries remove by default
TARGET = Rotation.from_rotvec([1, 2, 0.5]).apply(SOURCE - SOURCE[0]) + np.array([600_000, 5_000_000, 0])
FACES = [[3, 1, 2], [7, 9, 4], [0, 5, 6]]


def format_rows(pattern, rows):
    return "".join(pattern.format(*row) + "\n" for row in np.asarray(rows).tolist())


TEXTS = {
    "csv": "Scan 4\n\nname;X;Y;Z\n" + format_rows("p;{};{};{}", SOURCE).replace(".", ","),
    "xyz": format_rows("{} {} {} 255 0 0", SOURCE),
    "obj": format_rows("v {} {} {}", SOURCE)
    + "vt 0 0\nusemtl a\n"
    + format_rows("f {}/1 {}/1 {}/1", np.add(FACES, 1)),
    "ply": "ply\nformat ascii 1.0\nelement vertex 40\n"
    + format_rows("property float {}", ["x", "y", "z"])
    + "property uchar red\nelement face 3\nproperty list uchar int vertex_indices\nend_header\n"
    + format_rows("{} {} {} 9", SOURCE)
    + format_rows("3 {} {} {}", FACES),
}


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("target.npy", TARGET[::-1])
    for suffix, text in TEXTS.items():
        (tmp_path / f"in.{suffix}").write_text(text)


@pytest.mark.parametrize(("input_suffix", "output_suffix"), list(itertools.product(TEXTS, [*TEXTS, "npy"])))
def test_conversion_preserves_order_faces_and_precision(input_suffix, output_suffix, tmp_path):
    result = run("register", f"in.{input_suffix}", "target.npy", "-o", f"out.{output_suffix}")
    assert result.status == 0, result.err
    columns = "column_1,column_2,column_3" if (input_suffix, output_suffix) == ("xyz", "csv") else None
    output = read_points(tmp_path / f"out.{output_suffix}", ReadOptions(), columns)
    np.testing.assert_allclose(output.points, TARGET, atol=1e-6, rtol=0)
    if {input_suffix, output_suffix} <= {"obj", "ply"}:
        assert [list(face) for face in output.faces] == FACES


def test_transform_matches_and_plot(tmp_path):
    result = run(
        "register", "in.ply", "target.npy", "--save", "t.json", "--matches", "m.csv", "--plot", "p.png"
    )
    saved = json.loads((tmp_path / "t.json").read_text())
    assert "Matched 40 of 40" in result.out
    np.testing.assert_allclose(
        SOURCE @ np.transpose(saved["rotation"]) + saved["translation"], TARGET, atol=1e-5, rtol=0
    )
    pairs = np.loadtxt("m.csv", delimiter=",", skiprows=1).astype(int)
    np.testing.assert_array_equal(TARGET[::-1][pairs[:, 1]], TARGET)
    assert (tmp_path / "p.png").stat().st_size > 5000


def test_invalid_files_are_rejected(tmp_path):
    (tmp_path / "truncated.ply").write_text(TEXTS["ply"][:600])
    (tmp_path / "words.obj").write_text("words")
    (tmp_path / "missing.csv").write_text("x,y,z\n1,2,3\n4,,6\n1,1,2\n")
    for name, message in {
        "truncated.ply": "Cannot read truncated.ply",
        "words.obj": "no vertices",
        "missing.csv": "row 3",
    }.items():
        assert_refused(run("register", name, "target.npy"), message)
    assert_refused(run("register", "in.ply", "target.npy", "-o", "in.ply"), "is an input")
    assert_refused(run("register", "in.ply", "target.npy", "-o", "out.stl"), "must end in")


def write_columns(path, names, values):
    np.savetxt(path, values, delimiter=",", header=names, comments="")


@pytest.mark.parametrize(
    ("source_names", "target_names"),
    [("east,north,up", "UP,East,north"), ("x,y,z", "Z [m],X [m],Y [m]"), ("a,A,b", "b,a,A")],
)
def test_coordinates_are_matched_by_name(source_names, target_names):
    write_columns("a.csv", source_names, SOURCE)
    write_columns("b.csv", target_names, SOURCE[:, [2, 0, 1]] + 1)
    result = run("register", "a.csv", "b.csv", "--json")
    np.testing.assert_allclose(json.loads(result.out)["matrix"], np.eye(3), atol=1e-6)


def test_unrelated_names_are_paired_by_position_with_a_note():
    write_columns("a.csv", "east,north,up", SOURCE)
    result = run("register", "a.csv", "in.ply")
    assert result.status == 0
    assert "paired by position" in result.err


@pytest.mark.parametrize(
    ("names", "message"), [("north,east,depth", "Cannot match the coordinate"), ("x,X,y", "is ambiguous")]
)
def test_ambiguous_coordinates_are_rejected(names, message):
    write_columns("a.csv", "east,north,up", SOURCE)
    write_columns("b.csv", names, SOURCE)
    assert_refused(run("register", "a.csv", "b.csv"), message)


def test_features_and_landmarks_are_matched_by_name(tmp_path):
    features = np.random.default_rng(0).random((40, 2))
    write_columns("f.csv", "hue,size", features)
    write_columns("g.csv", "Size,Hue", features[:, ::-1])
    (tmp_path / "pairs.csv").write_text("target,source\n39,0\n38,1\n")
    arguments = "register", "in.ply", "target.npy", "--source-features", "f.csv", "--target-features", "g.csv"
    with mock.patch.object(registration, "register", wraps=registration.register) as register:
        assert run(*arguments, "--landmarks", "pairs.csv").status == 0
    np.testing.assert_array_equal(register.call_args.kwargs["target_features"], features)
    assert register.call_args.kwargs["landmarks"].tolist() == [[0, 39], [1, 38]]
    write_columns("g.csv", "size,age", features)
    assert_refused(run(*arguments), "Cannot match the feature columns")


def test_omitted_content_is_reported():
    assert "column 'red', faces" in run("register", "in.ply", "target.npy", "-o", "out.npy").err
    assert run("register", "in.ply", "target.npy", "-o", "out.ply").err == ""
