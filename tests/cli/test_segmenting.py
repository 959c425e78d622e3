import numpy as np
import pytest
from commands import run
from image_cases import STRIPE_LABELS, make_stripes
from PIL import Image

import mixtura


def test_saved_model_applies_to_another_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(make_stripes(3)).save("a.png")
    Image.fromarray(make_stripes(3)[:7, ::-1]).save("b.png")
    run(
        "segment",
        "a.png",
        "-k",
        3,
        "--model",
        "gaussian",
        "-o",
        "a3.png",
        "--save",
        "m",
        "--overlay",
        "o.png",
    )
    run("segment", "b.png", "--apply", "m", "-o", "b3.png", "--labels", "l.png", "--masks", "m.npy")
    for labels in Image.open("l.png"), Image.open("b3.png"), np.load("m.npy").argmax(axis=2):
        np.testing.assert_array_equal(labels, STRIPE_LABELS[:7, ::-1])
    with pytest.raises(ValueError, match="expects 3 channels"):
        mixtura.load("m").apply(make_stripes(1))
