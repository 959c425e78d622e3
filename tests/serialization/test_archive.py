"""The file encoding keeps every value, and a bad file gets an error that names the cause."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mixtura import KMeans, load
from mixtura.serialization.archive import read_state, write_state
from mixtura.serialization.state import FORMAT_VERSION, State

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
ARRAYS = arrays(st.sampled_from([np.float64, np.float32, np.int32, bool]), st.sampled_from([0, 3, (9, 9)]))
VALUES = st.recursive(
    SCALARS | ARRAYS,
    lambda items: (
        st.lists(items) | st.tuples(items, items) | st.dictionaries(st.integers() | st.text(), items)
    ),
    max_leaves=8,
)


@given(VALUES)
def test_values_survive_a_round_trip(value):
    write_state(State("Example", {}, {"value_": value}), stream := io.BytesIO())
    state, version = read_state(io.BytesIO(stream.getvalue()))
    assert version == FORMAT_VERSION
    with np.printoptions(floatmode="unique"):
        assert repr(state.attributes["value_"]) == repr(value)


def test_bad_file_is_named(tmp_path):
    content = (DATA_DIRECTORY / "format-1/kmeans.mixtura").read_bytes()
    path = tmp_path / "model"
    for damaged_content, message in (
        (content[:-30], "truncated"),
        (content[:200] + bytes([content[200] ^ 1]) + content[201:], "damaged"),
        (b"", "not a saved"),
        (b"a,b\n", "not a saved"),
    ):
        path.write_bytes(damaged_content)
        with pytest.raises(ValueError, match=message):
            load(path)


def test_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "mixtura", "version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match=f"version {FORMAT_VERSION + 1}, newer"):
        load(tmp_path / "model")


def test_user_family_must_be_passed():
    with pytest.raises(ValueError, match="family="):
        load(DATA_DIRECTORY / "format-1/user-family.mixtura")


def test_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        KMeans(2).fit(np.eye(3)).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
