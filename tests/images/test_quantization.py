import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_cases import DTYPES, PHOTO, make_small_palette_image
from PIL import Image, ImageCms
from skimage import data

from mixtura import images
from mixtura.images.color_spaces import CONVERSIONS


@given(st.integers(0, 999), st.integers(1, 4), DTYPES, st.booleans(), st.sampled_from(list(CONVERSIONS)))
def test_image_with_at_most_n_colors_is_unchanged(seed, n_channels, dtype, dither, space):
    pixels = make_small_palette_image(seed, n_channels, dtype)
    result = images.quantize(pixels, 6, dither=dither, space=space)
    np.testing.assert_array_equal(result.image, pixels, strict=True)
    assert (result.mse, result.psnr) == (0, np.inf)


@pytest.mark.parametrize("dither", [False, True])
@pytest.mark.parametrize("n_colors", [8, 256])
def test_opaque_and_transparent_pixels_keep_their_alpha(n_colors, dither):
    alpha = np.tile(np.linspace(-600, 900, 128).clip(0, 255).astype(np.uint8), (128, 1))
    result = images.quantize(np.dstack([PHOTO, alpha]), n_colors, dither=dither)
    stream = io.BytesIO()
    assert result.save(stream) == result.file_size == len(stream.getvalue())
    written = np.array(Image.open(stream).convert("RGBA"))
    np.testing.assert_array_equal(written, result.image)
    for level in 0, 255:
        np.testing.assert_array_equal(written[..., 3] == level, alpha == level)
    assert np.count_nonzero(result.palette[:, 3]) == min(n_colors, 255)


def test_fully_transparent_image():
    assert not images.quantize(np.dstack([PHOTO, np.zeros_like(PHOTO[..., 0])]), 4).image.any()


def test_orientation_is_applied_and_profile_is_kept(tmp_path):
    exif = Image.Exif()
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[274] = 6
    Image.fromarray(PHOTO[:9, :20]).save(tmp_path / "in.png", exif=exif, icc_profile=profile)
    images.quantize(tmp_path / "in.png", 256).save(tmp_path / "out.png")
    written = Image.open(tmp_path / "out.png")
    np.testing.assert_array_equal(written.convert("RGB"), np.rot90(PHOTO[:9, :20], -1))
    assert written.info["icc_profile"] == profile


def test_gray_profile_renders_identically(tmp_path):
    page = Image.open(f"{data.data_dir}/page.png")
    srgb = ImageCms.createProfile("sRGB")
    images.quantize(page, 256).save(tmp_path / "out.png")
    before, after = (
        np.array(
            ImageCms.profileToProfile(image, io.BytesIO(image.info["icc_profile"]), srgb, outputMode="RGB"),
            int,
        )
        for image in (page, Image.open(tmp_path / "out.png").convert("RGB"))
    )
    assert np.abs(before - after).mean() < 1 < np.abs(before[..., 0] - page).mean()


def test_palette_is_converted_to_the_image_dtype():
    expected = images.quantize(PHOTO, 8)
    for image, palette in (
        (PHOTO, expected.palette / 255),
        (PHOTO / 255, expected.palette),
        (PHOTO, expected.to_pillow()),
    ):
        assert images.quantize(image, palette=palette).psnr == pytest.approx(expected.psnr)
    white = np.uint8([[[255, 255, 255, alpha] for alpha in (10, 200, 255)]])
    assert images.quantize(white, palette=[[0] * 3, [128] * 3, [255] * 3]).image[0].tolist() == [
        [0] * 4,
        [255] * 4,
        [255] * 4,
    ]
