import json

import numpy as np
import pytest
from commands import assert_refused, run
from image_cases import PHOTO
from PIL import Image
from skimage import data


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_pillow_modes_are_written_as_indexed_png(mode, tmp_path):
    original = Image.fromarray(PHOTO).convert("L" if mode == "I;16" else mode)
    (Image.fromarray(np.array(original) * np.uint16(257)) if mode == "I;16" else original).save(
        tmp_path / "in.tif"
    )
    assert run("quantize", tmp_path / "in.tif", "-k", 256, "-o", tmp_path / "out.png").status == 0
    written = Image.open(tmp_path / "out.png")
    assert written.mode == "P"
    assert np.mean((np.array(written.convert("RGB"), float) - np.array(original.convert("RGB"))) ** 2) < 15


def test_fixed_palette_and_contact_sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTO).save("a.png")
    Image.fromarray(data.camera()).save("b.png")
    record = json.loads(run("quantize", "a.png", "-k", 5, "-o", "five.png", "--json").out)
    assert record["file_size"] == (tmp_path / "five.png").stat().st_size
    run("quantize", "b.png", "--palette", "five.png", "-o", "remapped.png")
    used_colors = {color for _, color in Image.open("remapped.png").convert("RGB").getcolors()}
    assert used_colors <= set(map(tuple, record["palette"]))
    assert (
        len(json.loads(run("quantize", "a.png", "-k", "2,3,10", "-o", "sheet.png", "--json").out)["results"])
        == 3
    )
    assert Image.open("sheet.png").width > 4 * 128


def test_invalid_input_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTO).save("good.jpg")
    Image.new("1", (11_000, 10_000)).save("huge.png")
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:2000])
    (tmp_path / "text.png").write_text("words")
    for name, message in {
        "truncated.jpg": "truncated",
        "text.png": "not an image",
        "huge.png": "limit",
    }.items():
        assert_refused(run("quantize", name, "-k", 4, "-o", "out.png"), message)
    assert_refused(run("quantize", "good.jpg", "-k", 300, "-o", "out.png"), "1 to 256")
    assert_refused(run("quantize", "good.jpg", "-k", 3, "-o", "out.jpg"), "PNG")
    assert_refused(run("segment", "text.png", "-k", 3, "-o", "text.png"), "is an input")
    assert not list(tmp_path.glob("out*"))
