"""Bit depth, color keys and orientation of PNG, JPEG and other files."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from commands import assert_refused, run
from PIL import Image, ImageOps, PngImagePlugin

from mixtura import images

pytestmark = pytest.mark.usefixtures("enter_temporary_directory")


@pytest.fixture
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_keyed_png(path, samples, bit_depth, color_type, chunks):
    bits = samples[..., None] >> np.arange(bit_depth)[::-1] & 1
    rows = np.packbits(bits.reshape(len(samples), -1), axis=1)
    header = struct.pack(">IIBB3x", samples.shape[1], samples.shape[0], bit_depth, color_type)
    pixel_data = zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes())
    with open(path, "wb") as stream:
        stream.write(b"\x89PNG\r\n\x1a\n")
        for chunk_type, payload in [(b"IHDR", header), *chunks, (b"IDAT", pixel_data), (b"IEND", b"")]:
            PngImagePlugin.putchunk(stream, chunk_type, payload)


def decode_png(path):
    with open(path, "rb") as stream:
        return imagecodecs.png_decode(stream.read())


@pytest.mark.parametrize(
    ("color_type", "bit_depth"),
    [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (3, 1), (3, 2), (3, 4), (3, 8)],
)
def test_color_key_is_transparent_in_every_output(color_type, bit_depth):
    n_channels = 3 if color_type == 2 else 1
    key = 1 if bit_depth < 16 else 0x1234
    is_key = np.arange(24).reshape(4, 6) % 5 == 0
    samples = np.where(is_key, key, key - 1)[..., None].repeat(n_channels, axis=2)
    chunks = [(b"tRNS", key.to_bytes(2) * n_channels)]
    if color_type == 3:
        chunks = [(b"PLTE", bytes(range(6))), (b"tRNS", b"\xff\0")]
    write_keyed_png("in.png", samples, bit_depth=bit_depth, color_type=color_type, chunks=chunks)
    run("quantize", "in.png", "-k", 4, "-o", "quantized.png")
    run("segment", "in.png", "-k", 2, "-o", "means.png", "--labels", "labels.png", "--overlay", "overlay.png")
    for path in "quantized.png", "means.png", "overlay.png":
        np.testing.assert_array_equal(decode_png(path)[..., -1] == 0, is_key)
    np.testing.assert_array_equal(decode_png("labels.png") == 255, is_key)
    with Image.open("in.png") as image:
        np.testing.assert_array_equal(images.segment(image, 1).labels == -1, is_key)


def test_loaded_16_bit_color_key_is_rejected():
    chunks = [(b"tRNS", b"\x12\x34" * 3)]
    write_keyed_png("in.png", np.full((2, 2, 3), 0x1234), bit_depth=16, color_type=2, chunks=chunks)
    with Image.open("in.png") as image, pytest.raises(ValueError, match="16-bit color key"):
        images.quantize(image.copy(), 2)


@pytest.mark.parametrize("n_channels", [1, 2, 3, 4])
@pytest.mark.parametrize("command", ["quantize", "segment"])
def test_16_bit_png_round_trips(command, n_channels):
    colors = np.uint16([[1000, 2000, 3000, 40001], [1001, 2001, 3001, 65535]])[:, :n_channels]
    samples = colors[np.eye(4, dtype=int)].squeeze()
    imagecodecs.imwrite("in.png", samples)
    assert run(command, "in.png", "-k", 2, "-o", "out.png").status == 0
    np.testing.assert_array_equal(decode_png("out.png"), samples, strict=True)


def test_lossy_16_bit_result_keeps_its_depth():
    result = images.quantize(np.arange(1000, 1100, dtype=np.uint16).reshape(10, 10), 4)
    stream = io.BytesIO()
    assert result.save(stream) == result.file_size
    np.testing.assert_array_equal(Image.open(stream), result.image)
    np.testing.assert_array_equal(result.to_pillow(), result.image)


def test_to_pillow_rejects_colors_that_merge():
    with pytest.raises(ValueError, match="merges distinct 16-bit colors"):
        images.quantize(np.uint16([[[1000] * 3, [1001] * 3]]), 2).to_pillow()


@pytest.mark.parametrize("suffix", ["ppm", "jp2", "avif"])
def test_high_depth_color_that_pillow_reduces_is_rejected(suffix, tmp_path):
    samples = np.full((16, 16, 3), 1000, np.uint16)
    encoders = {
        "ppm": lambda: b"P6 16 16 65535\n" + samples.astype(">u2").tobytes(),
        "jp2": lambda: imagecodecs.jpeg2k_encode(samples),
        "avif": lambda: imagecodecs.avif_encode(samples, bitspersample=10),
    }
    (tmp_path / f"deep.{suffix}").write_bytes(encoders[suffix]())
    assert_refused(run("quantize", f"deep.{suffix}", "-k", 2, "-o", "out.png"), "bits per sample")
    Image.new("RGB", (16, 16)).save(f"plain.{suffix}")
    assert run("quantize", f"plain.{suffix}", "-k", 2, "-o", "out.png").status == 0


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["L", "P", "I;16"])
def test_orientation_applies_to_pixels_and_resolution(mode, suffix, orientation):
    image = Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3)).convert(mode)
    exif = image.getexif()
    exif[274] = orientation
    image.save(f"in.{suffix}", exif=exif, dpi=(100, 200))
    result = images.quantize(f"in.{suffix}", 6)
    np.testing.assert_array_equal(np.atleast_3d(result.image)[..., 0], ImageOps.exif_transpose(image))
    expected_dpi = (200, 100) if orientation >= 5 else (100, 200)
    assert result.to_pillow().info["dpi"] == pytest.approx(expected_dpi, abs=0.1)


def test_orientation_survives_an_invalid_exif_entry():
    exif = Image.Exif()
    exif.update({274: 8, 271: "abc"})
    block = exif.tobytes().replace(struct.pack(">HH", 271, 2), struct.pack(">HH", 283, 2))
    Image.new("RGB", (5, 3)).save("in.jpg", exif=block)
    with Image.open("in.jpg") as image:
        assert images.segment(image, 1).labels.shape == images.segment("in.jpg", 1).labels.shape == (5, 3)


@pytest.mark.parametrize("suffix", ["gif", "tif", "png"])
def test_omitted_frames_are_reported(suffix):
    Image.new("L", (2, 2)).save(f"in.{suffix}", save_all=True, append_images=[Image.new("L", (2, 2), 9)])
    assert "only the first" in run("quantize", f"in.{suffix}", "-k", 2, "-o", "out.png").err


def test_stereo_pair_warns_of_its_second_frame():
    image = Image.new("RGB", (8, 8))
    image.save(stream := io.BytesIO(), "MPO", save_all=True, append_images=[image])
    entries = Image.open(stream).mpinfo[0xB002]
    entry = struct.pack("<II", 0, entries[1]["Size"])
    with open("stereo.mpo", "wb") as output:  # 0x020002 is the type of a disparity image
        output.write(stream.getvalue().replace(entry, struct.pack("<II", 0x020002, entries[1]["Size"])))
    with pytest.warns(UserWarning, match="several frames"):
        images.quantize("stereo.mpo", 2)
