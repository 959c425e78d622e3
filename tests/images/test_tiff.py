"""Levels, polarity, bands and nodata of TIFF files."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from commands import assert_refused, run
from PIL import Image

from mixtura import images

LABELS = np.repeat([0, 1, 2], [5, 4, 3]) * np.ones((6, 1), int)
LEVELS = [
    np.int8([-100, 0, 100]),
    np.int16([-32768, -1, 32767]),
    np.int32([-70000, 5, 70000]),
    np.uint32([7, 3_000_000_000, 2**32 - 1]),
    np.float32([-0.5, 0.25, 1.5]),
    np.float32([0.5, 2.5, 1e5]),
    np.float64([1e-9, 2e-9, 3e-9]),
]


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("levels", LEVELS, ids=str)
@pytest.mark.parametrize("command", ["quantize", "segment"])
def test_levels_are_kept_in_tiff_and_rejected_in_png(command, levels, tmp_path):
    tifffile.imwrite("in.tif", levels[LABELS], byteorder=">", compression="lzw")
    assert run(command, "in.tif", "-k", 3, "-o", "out.tif").status == 0
    output = tifffile.imread("out.tif")
    assert output.dtype == levels.dtype
    np.testing.assert_allclose(output, levels[LABELS], rtol=1e-12)
    assert_refused(run(command, "in.tif", "-k", 3, "-o", "out.png"), "Write a .tif file")
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize("levels", LEVELS[:3] + LEVELS[4:6], ids=str)
def test_to_pillow_keeps_levels(levels):
    tifffile.imwrite("in.tif", levels[LABELS])
    np.testing.assert_array_equal(images.quantize("in.tif", 3).to_pillow(), levels[LABELS])


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (np.float32([100, 300, 400]), [100, 300, 400]),
        (np.int16([1, 2, 3000]), [1, 2, 3000]),
        (np.float32([0.001, 0.002, 1]), [66, 131, 65535]),
    ],
)
def test_levels_that_fit_are_written_to_png(levels, expected):
    tifffile.imwrite("in.tif", levels[LABELS])
    images.quantize("in.tif", 3).save("out.png")
    np.testing.assert_array_equal(imagecodecs.imread("out.png"), np.take(expected, LABELS))


@pytest.mark.parametrize("offset", [-500, 4_000_000_000])
def test_lossy_palette_is_optimal_at_any_offset(offset):
    samples = offset + np.array([[0, 1, 2, 50, 51, 52, 90, 91, 92]])
    assert sorted(images.quantize(samples, 3).palette[:, 0] - offset) == [1, 51, 91]


def test_12_bit_white_stays_white():
    samples = np.uint16([0, 1, 4095])[LABELS]
    tifffile.imwrite("in.tif", samples, bitspersample=12)
    result = images.quantize("in.tif", 3)
    np.testing.assert_array_equal(result.image, samples)
    result.save("out.tif")
    images.quantize("out.tif", 3).save("out.png")
    assert np.unique(imagecodecs.imread("out.png")).tolist() == [0, 16, 65535]


@pytest.mark.parametrize(
    ("dtype", "bit_depth", "white"),
    [
        ("u1", 4, 255),
        ("u1", 8, 255),
        ("u2", 12, 4095),
        ("u2", 16, 65535),
        ("u4", 32, 2**32 - 1),
        ("f4", 32, 1),
    ],
)
def test_white_is_zero_is_inverted(dtype, bit_depth, white):
    samples = np.array([[0, min(white, 2**bit_depth - 1)]], dtype)
    tifffile.imwrite("in.tif", samples, photometric="miniswhite", bitspersample=bit_depth)
    assert images.quantize("in.tif", 2).image.tolist() == [[white, 0]]


def test_loaded_pillow_image_is_inverted():
    tifffile.imwrite("in.tif", np.uint16([[0, 65535]]), photometric="miniswhite")
    with Image.open("in.tif") as image:
        image.load()
        assert images.quantize(image, 2).image.tolist() == [[65535, 0]]


def test_white_is_zero_without_a_black_level_is_rejected():
    tifffile.imwrite("in.tif", np.int16([[-5, 900]]), photometric="miniswhite")
    assert_refused(run("quantize", "in.tif", "-k", 2, "-o", "out.tif"), "WhiteIsZero")


@pytest.mark.parametrize("n_bands", [2, 3, 4, 7])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_every_band_is_kept(layout, n_bands):
    samples = np.full((*LABELS.shape, n_bands), 1001, np.uint16)
    samples[..., -1] = 3000 * LABELS
    stored = samples if layout == "contig" else np.moveaxis(samples, 2, 0)
    tifffile.imwrite("in.tif", stored, photometric="minisblack", planarconfig=layout)
    run("segment", "in.tif", "-k", 3, "-o", "out.tif", "--labels", "labels.png")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), samples)
    np.testing.assert_array_equal(imagecodecs.imread("labels.png"), LABELS)
    if n_bands != 3:
        assert f"{n_bands} bands" in run("segment", "in.tif", "-k", 3, "-o", "out.png").err
        assert_refused(run("quantize", "in.tif", "-k", 3, "-o", "out.png"), f"{n_bands} channels")


def test_associated_alpha_is_divided_out():
    samples = np.uint16([[[1000, 2000, 3000, 13107]]])
    tifffile.imwrite("in.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    assert images.quantize("in.tif", 1).image.tolist() == [[[5000, 10000, 15000, 13107]]]


def test_16_bit_colormap_is_kept():
    colormap = np.tile(np.arange(1000, 1256, dtype=np.uint16), (3, 1))
    tifffile.imwrite("in.tif", np.uint8([[0, 1]]), colormap=colormap)
    assert images.quantize("in.tif", 2).image[0, :, 0].tolist() == [1000, 1001]


@pytest.mark.parametrize("levels", [np.float32([-3.5, 800, np.nan]), np.int16([-3, 800, -9999])], ids=str)
@pytest.mark.parametrize("command", ["quantize", "segment"])
def test_nodata_round_trips(command, levels):
    tags = [(42113, "s", 0, "-9999", True)] if levels.dtype.kind == "i" else []
    tifffile.imwrite("in.tif", levels[LABELS], extratags=tags)
    assert run(command, "in.tif", "-k", 2, "-o", "out.tif").status == 0
    result = images.segment("out.tif", 2)
    np.testing.assert_array_equal(result.labels, np.where(LABELS == 2, -1, LABELS))
    assert result.colors[:, 0].tolist() == levels[:2].tolist()


def test_previews_show_the_whole_range():
    tifffile.imwrite("in.tif", np.int16([-1000, -500, 0])[LABELS])
    result = run("segment", "in.tif", "-k", 3, "-o", "out.tif", "--overlay", "overlay.png")
    assert "-1000 as black and 0 as white" in result.err
    assert imagecodecs.imread("overlay.png")[0, [0, 6, 11], 0].tolist() == [0, 128, 255]
    assert "-1000 as black" in run("quantize", "in.tif", "-k", "2,3", "-o", "sheet.png").err


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_apply_does_not_rescale_by_the_maximum(dtype):
    raster = np.array([1, 200, 3000], dtype)[LABELS]
    for result in images.segment(raster, 3), images.quantize(raster, 3):
        for width in 5, 9:
            np.testing.assert_array_equal(result.apply(raster[:, :width]).image, raster[:, :width])
            np.testing.assert_array_equal(result.apply(raster[:, :width]).labels, LABELS[:, :width])


def test_undefined_scale_is_rejected():
    with pytest.raises(ValueError, match="Oklab needs defined black and white"):
        images.quantize(LABELS - 1.5, 2, space="oklab")
    with pytest.raises(ValueError, match="does not define white"):
        images.segment(LABELS / 2, 2).apply(LABELS.astype(np.int16) * 100)


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("size", [6, 30, 600])
def test_truncated_file_is_rejected(size, compression, tmp_path):
    samples = np.random.default_rng(0).integers(2**16, size=(40, 40), dtype=np.uint16)
    tifffile.imwrite("in.tif", samples, compression=compression)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "in.tif").read_bytes()[:size])
    assert_refused(run("quantize", "cut.tif", "-k", 2, "-o", "out.png"), "truncated")
