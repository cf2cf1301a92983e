import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms

from czsl_models.data import colours
from czsl_models.data.images import convert_picture, decode_picture
from tests.models.data.helpers import encoded, write
from tests.profiles import DISPLAY_P3, GREY_INKS, LINEAR_GREY, SRGB, cut_out

RED, RED_IN_P3 = (200, 30, 30), (184, 50, 42)
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
PILLOWS_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
GROWTH_OF_PEAK = r"""
import re, sys
from pathlib import Path
from czsl_models.data.picture_checks import check_picture

def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

before = peak()
check_picture(Path(sys.argv[1]))
print(peak() - before)
"""


def pixels_of(picture, kind="PNG", **options):
    """From its file. It is the same in bands of a few rows, from the opened file, and when it is converted again."""
    content = encoded(picture, kind, **options)
    decoded = decode_picture("a", content)
    for other in (Image.open(io.BytesIO(content)), decoded):
        np.testing.assert_array_equal(convert_picture("a", other), decoded)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(colours, "BAND_PIXELS", 3 * decoded.width)
        np.testing.assert_array_equal(decode_picture("a", content), decoded)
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


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory in /proc")
@pytest.mark.parametrize(
    ("mode", "colour", "options"),
    [
        ("RGBA", (200, 30, 30, 128), {}),
        ("RGBA", (255, 255, 255, 128), {"icc_profile": DISPLAY_P3}),
        ("RGB", RED, {"icc_profile": DISPLAY_P3}),
        ("I;16", 40_000, {}),
    ],
    ids=["translucent", "white on grey", "with a profile", "16 bits"],
)
def test_a_large_picture_takes_about_twice_its_pixels(tmp_path, mode, colour, options):
    side = 5000
    picture = Image.new(mode, (side, side))
    picture.paste(Image.new(mode, (side // 2, side), colour))
    path = write(tmp_path / "a.png", encoded(picture, "PNG", compress_level=1, **options))
    growth = int(subprocess.check_output([sys.executable, "-c", GROWTH_OF_PEAK, path]))
    assert growth < 2.75 * 4 * side**2  # Pillow holds a pixel in four bytes; at this size the bands count too
