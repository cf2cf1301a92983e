import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from czsl_models.data.images import convert_picture, decode_picture
from tests.models.data.helpers import encoded
from tests.profiles import DISPLAY_P3, GREY_INKS, LINEAR_GREY, SRGB, cut_out

RED, RED_IN_P3 = (200, 30, 30), (184, 50, 42)
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
PILLOWS_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def pixels_of(picture, kind="PNG", **options):
    """From its file. The opened file gives the same, and so does the result if it is converted again."""
    content = encoded(picture, kind, **options)
    decoded = decode_picture("a", content)
    for other in (Image.open(io.BytesIO(content)), decoded):
        np.testing.assert_array_equal(convert_picture("a", other), decoded)
    return np.asarray(decoded, int)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [*((kind, "RGB") for kind in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")), ("PNG", "P"), ("PNG", "RGBA")],
)
def test_display_p3_becomes_srgb(kind, mode):
    picture = Image.new("RGB", (16, 16), RED_IN_P3).convert(mode, palette=Image.Palette.ADAPTIVE)
    np.testing.assert_allclose(pixels_of(picture, kind, icc_profile=DISPLAY_P3)[8, 8], RED, atol=4)


@pytest.mark.parametrize(
    ("picture", "profile", "grey"),
    [
        (Image.new("L", (2, 2), 128), LINEAR_GREY, 188),
        (Image.new("LA", (2, 2), (128, 128)), LINEAR_GREY, (188 + 255) / 2),
        (Image.new("I;16", (2, 2), 128 * 257), LINEAR_GREY, 188),
        (Image.new("CMYK", (2, 2), (255, 0, 0, 0)), GREY_INKS, 119),
    ],
    ids=["grey", "grey and alpha", "16 bits", "cmyk"],
)
def test_grey_and_cmyk_follow_their_profiles(picture, profile, grey):
    np.testing.assert_allclose(pixels_of(picture, "TIFF", icc_profile=profile), grey, atol=2)


@pytest.mark.parametrize(
    "profile",
    [None, PILLOWS_SRGB, SRGB, b"no profile", DISPLAY_P3[:200], LINEAR_GREY, GREY_INKS],
    ids=["none", "srgb", "another srgb", "text", "cut short", "for grey", "for cmyk"],
)
def test_srgb_and_a_profile_that_cannot_be_used_leave_every_pixel(profile):
    np.testing.assert_array_equal(pixels_of(NOISE, icc_profile=profile), NOISE)


@pytest.mark.parametrize(
    ("picture", "kind"),
    [
        (cut_out("white"), "PNG"),
        (cut_out("ivory"), "PNG"),
        (cut_out("white", dot=15), "PNG"),
        (cut_out((255, 255, 255, 160)), "PNG"),
        (cut_out("white").resize((61, 61)), "PNG"),
        (cut_out("white").convert("LA"), "PNG"),
        (cut_out("white"), "GIF"),
    ],
    ids=["white", "ivory", "with a logo", "translucent", "soft edge", "grey", "palette"],
)
def test_a_white_cut_out_is_put_on_grey(picture, kind):
    pixels = pixels_of(picture, kind)
    assert (pixels[0, 0] == 128).all()
    assert (pixels[20, 30] > 200).all()


def test_a_white_cut_out_of_16_bits_is_put_on_grey():
    values = np.asarray(cut_out("white"))[..., 0].astype(np.uint16) * 257
    np.testing.assert_array_equal(pixels_of(Image.fromarray(values), transparency=0), pixels_of(cut_out("white")))


@pytest.mark.parametrize(
    "picture",
    [
        cut_out("red"),
        cut_out((255, 255, 150)),
        cut_out("white", outline="black"),
        cut_out("red", outline="white"),
        cut_out("white", dot=30),
        cut_out((0, 0, 0, 90), outline="white"),
        cut_out((0, 0, 0, 0)),
    ],
    ids=["red", "pale", "outlined", "white fringe", "a picture on white", "dark glass", "empty"],
)
def test_any_other_cut_out_is_put_on_white(picture):
    expected = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    np.testing.assert_array_equal(pixels_of(picture), expected)
