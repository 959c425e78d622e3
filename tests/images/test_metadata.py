"""Color encoding and resolution in every output."""

import struct

import imagecodecs
import numpy as np
import pytest
from commands import run
from PIL import Image, PngImagePlugin

import mixtura
from mixtura import images

PIXELS = np.uint8([[40, 90, 140], [200, 160, 120]])[np.eye(6, dtype=int)]
LINEAR_GAMMA = {b"gAMA": (100_000).to_bytes(4)}
DISPLAY_P3 = {b"cICP": bytes([12, 13, 0, 1])}
CHROMATICITY = {b"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)}


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_png(path, pixels, chunks, **options):
    info = PngImagePlugin.PngInfo()
    for chunk_type, payload in chunks.items():
        info.add(chunk_type, payload)
    Image.fromarray(pixels).save(path, pnginfo=info, **options)


@pytest.mark.parametrize("chunks", [LINEAR_GAMMA, CHROMATICITY, DISPLAY_P3, {b"sRGB": b"\1"}])
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0] * np.uint16(100)], ids=["rgb8", "gray16"])
def test_every_output_has_the_color_chunks_and_dpi(pixels, chunks, tmp_path):
    write_png("in.png", pixels, chunks, dpi=(300, 150))
    run("quantize", "in.png", "-k", 2, "-o", "out1.png")
    run("quantize", "in.png", "-k", "1,2", "-o", "out2.png")
    run("segment", "in.png", "-k", 2, "-o", "out3.png", "--overlay", "out4.png", "--save", "model")
    run("segment", "in.png", "--apply", "model", "-o", "out5.png", "--labels", "labels.png")
    result = images.quantize("in.png", 2)
    result.to_pillow().save("out6.png")
    images.sheet("in.png", [result]).save("out7.png")
    with Image.open("in.png") as image:
        result.apply(image).save("out8.png")
    for index in range(1, 9):
        for chunk_type, payload in chunks.items():
            assert (tmp_path / f"out{index}.png").read_bytes().count(chunk_type + payload) == 1, index
        with Image.open(f"out{index}.png") as output:
            assert output.info["dpi"] == pytest.approx((300, 150), abs=0.1)
    with Image.open("labels.png") as labels:
        assert list(labels.info) == ["dpi"]


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("in.jpg", {"dpi": (96, 192)}, {"dpi": (96, 192)}),
        ("in.jpg", {"exif": {282: 100, 283: 50, 296: 3}}, {"dpi": (254, 127)}),
        ("in.jpg", {"exif": {274: 6}}, {}),
        ("in.tif", {"x_resolution": 100, "y_resolution": 50, "resolution_unit": 3}, {"dpi": (254, 127)}),
        ("in.tif", {"x_resolution": 2, "y_resolution": 1, "resolution_unit": 1}, {"aspect": (2, 1)}),
        ("in.tif", {}, {}),
    ],
)
def test_resolution_is_kept_and_never_invented(path, options, expected):
    exif = Image.Exif()
    exif.update(options.get("exif", {}))
    Image.fromarray(PIXELS).save(path, **options | {"exif": exif})
    images.quantize(path, 2).save("out.png")
    with Image.open("out.png") as output:
        assert {key: tuple(map(round, value)) for key, value in output.info.items()} == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("n_channels", [1, 3])
def test_apply_converts_between_gammas(n_channels, dtype):
    # The linear levels 55 and 134 have the intensities of the sRGB levels 128 and 192.
    write_png(
        "linear.png", np.uint8([[55, 55, 134]])[..., None].repeat(n_channels, 2).squeeze()[None], LINEAR_GAMMA
    )
    srgb = np.array([[128, 192]], dtype)[..., None].repeat(n_channels, 2) * (np.iinfo(dtype).max // 255)
    assert images.quantize("linear.png", 2).apply(srgb).labels.tolist() == [[0, 1]]
    images.segment("linear.png", 2).model.save("model")
    assert mixtura.load("model").apply(srgb).labels.tolist() == [[0, 1]]


def test_apply_rejects_another_cicp_encoding():
    write_png("in.png", PIXELS, DISPLAY_P3)
    for result in images.quantize("in.png", 2), images.segment("in.png", 2):
        with pytest.raises(ValueError, match="cICP"):
            result.apply(PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_gray_keeps_its_profile(suffix):
    profile = imagecodecs.cms_profile("gray", gamma=1.8)
    write_png("in.png", np.uint16([[1000, 1001]]), {}, icc_profile=profile)
    images.quantize("in.png", 2).save(f"out.{suffix}")
    with Image.open(f"out.{suffix}") as output:
        assert output.info["icc_profile"] == profile


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0]])
def test_tiff_output_has_a_profile_for_the_gamma(pixels):
    write_png("in.png", pixels, LINEAR_GAMMA, dpi=(300, 150))
    images.quantize("in.png", 2).save("out.tif")
    with Image.open("out.tif") as output:
        assert output.info["icc_profile"]
        assert output.info["dpi"] == pytest.approx((300, 150), abs=0.1)
