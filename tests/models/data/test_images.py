import numpy as np
import pytest
from PIL import Image

from czsl_models.data import limits
from czsl_models.data.images import Resize, check_picture, read_picture
from czsl_models.errors import InputError
from tests.models.data.helpers import encoded, write

GREYS = np.kron([[40, 100, 160], [220, 255, 0]], np.ones((16, 16))).astype(np.uint8)
PICTURE = Image.fromarray(GREYS).convert("RGB")
TURN_CLOCKWISE = Image.Exif()
TURN_CLOCKWISE[0x0112] = 6
WHITE_IS_CLEAR = Image.fromarray(np.dstack([GREYS * (GREYS < 255), (GREYS < 255) * np.uint8(255)]))

FORMS = {
    "exif rotation": encoded(PICTURE.rotate(90, expand=True), "JPEG", exif=TURN_CLOCKWISE),
    "greyscale": encoded(PICTURE.convert("L"), "PNG"),
    "palette": encoded(PICTURE.quantize(), "GIF"),
    "alpha": encoded(WHITE_IS_CLEAR.convert("RGBA"), "PNG"),
    "cmyk": encoded(PICTURE.convert("CMYK"), "JPEG"),
    "16-bit png": encoded(Image.fromarray(GREYS.astype(np.uint16) * 257), "PNG"),
    "16-bit tiff": encoded(Image.fromarray(GREYS.astype(np.uint16) * 257), "TIFF"),
    "webp": encoded(PICTURE, "WEBP", lossless=True),
}
BAD = {
    "empty": b"",
    "not in a known format": b"<html>",
    "truncated": encoded(PICTURE, "JPEG")[:-20],
    "32-bit": encoded(PICTURE.convert("L").convert("I"), "TIFF"),
    "no known white": encoded(PICTURE.convert("F"), "TIFF"),
    f"limit of {limits.PICTURE_PIXELS:,} pixels": b"P6 99999 99999 255\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_in_any_form_gives_the_same_pixels(tmp_path, form):
    path = write(tmp_path / "a.JPG", FORMS[form])
    np.testing.assert_allclose(np.asarray(read_picture(path, check_picture(path)), int), np.asarray(PICTURE), atol=3)


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_picture_is_refused_with_its_cause(tmp_path, cause):
    path = write(tmp_path / "a.jpg", BAD[cause])
    for read in (check_picture, read_picture):
        with pytest.raises(InputError, match=rf"a\.jpg: .*{cause}"):
            read(path)


def test_a_centre_crop_cuts_the_sides_and_a_whole_resize_keeps_them():
    assert np.array_equal(Resize(32, "center").apply(PICTURE), np.asarray(PICTURE)[:, 8:40])
    assert np.array_equal(np.asarray(Resize(24, "whole").apply(PICTURE))[6, 4::8, 0], [40, 100, 160])
