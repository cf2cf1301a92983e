import base64
import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import v2

from czsl_models.data import size_limits
from czsl_models.data.images import Resize, convert_picture, read_picture
from czsl_models.data.picture_checks import check_picture
from czsl_models.errors import InputError
from tests.models.data.helpers import encoded, write

GREYS = np.kron([[40, 100, 160], [220, 255, 0]], np.ones((16, 16))).astype(np.uint8)
PICTURE = Image.fromarray(GREYS).convert("RGB")
TURN_CLOCKWISE = Image.Exif()
TURN_CLOCKWISE[0x0112] = 6
WHITE_IS_CLEAR = Image.fromarray(np.dstack([GREYS * (GREYS < 255), (GREYS < 255) * np.uint8(255)]))
# PICTURE on its side, with a rotation that rights it, as pillow-heif saved it. pi-heif cannot encode.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAAB7AABAAAAAAAAAGcAAgAAAAACUwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADmaXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29s"
    "cm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAACAAAAABAAAAMAAAAAH////gAAAAAv////AAAAACAAAAEHBpeGkAAAAA"
    "AwgICAAAAAlpcm90AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAJNtZGF0AAAAYygBrwY4W2Pl"
    "Zv0u5JR1f65V7fvn6DbAHIH+2hke+tiVXJfnYtRczK9UAEIrBbLe4i1hozxqPZBej9uyze6SxAkqYCny9uV5lBuPP6v9idiaXP2h2L7E9m9U/nNv"
    "iddq/t+Z4AAAAAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEABgAAAAAAAA=="
)

FORMS = {
    "heic": HEIC,
    "exif rotation": encoded(PICTURE.rotate(90, expand=True), "JPEG", exif=TURN_CLOCKWISE),
    "greyscale": encoded(PICTURE.convert("L"), "PNG"),
    "palette": encoded(PICTURE.quantize(), "GIF"),
    "alpha": encoded(WHITE_IS_CLEAR.convert("RGBA"), "PNG"),
    "cmyk": encoded(PICTURE.convert("CMYK"), "JPEG"),
    "16-bit png": encoded(Image.fromarray(GREYS.astype(np.uint16) * 257), "PNG"),
    "16-bit tiff": encoded(Image.fromarray(GREYS.astype(np.uint16) * 257), "TIFF"),
    "16-bit pgm": encoded(Image.fromarray(GREYS.astype(np.uint16) * 257), "PPM"),
    "turned tiff": encoded(PICTURE.rotate(90, expand=True), "TIFF", exif=TURN_CLOCKWISE),
    "webp": encoded(PICTURE, "WEBP", lossless=True),
}
BAD = {
    "empty": b"",
    "not in a known format": b"<html>",
    "truncated": encoded(PICTURE, "JPEG")[:-20],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "HEIF": HEIC[:-20],
    "32-bit": encoded(PICTURE.convert("L").convert("I"), "TIFF"),
    "no known white": encoded(PICTURE.convert("F"), "TIFF"),
    f"limit of {size_limits.PICTURE_PIXELS:,} pixels": b"P6 99999 99999 255\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_in_any_form_gives_the_same_pixels(tmp_path, form):
    path = write(tmp_path / "a.JPG", FORMS[form])
    np.testing.assert_allclose(np.asarray(read_picture(path), int), np.asarray(PICTURE), atol=3)
    assert check_picture(path).digest


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_picture_is_refused_with_its_cause(tmp_path, cause):
    path = write(tmp_path / "a.jpg", BAD[cause])
    for read in (check_picture, read_picture):
        with pytest.raises(InputError, match=rf"a\.jpg: .*{cause}"):
            read(path)


@pytest.mark.parametrize("form", FORMS)
def test_an_opened_file_gives_its_paths_pixels_and_is_not_changed(tmp_path, form):
    expected = read_picture(write(tmp_path / "a", FORMS[form]))
    opened, untouched = (Image.open(io.BytesIO(FORMS[form])) for _ in range(2))
    assert convert_picture("a", opened) == expected
    assert (opened.tobytes(), opened.info, opened.getexif()) == (
        untouched.tobytes(),
        untouched.info,
        untouched.getexif(),
    )


@pytest.mark.parametrize("cause", ["truncated", "32-bit", "no known white"])
def test_an_opened_file_gets_its_paths_refusal(cause):
    with pytest.raises(InputError, match=cause):
        convert_picture("a", Image.open(io.BytesIO(BAD[cause])))


@pytest.mark.parametrize("mode", sorted(set(Image.MODES) - {"I", "F"}))
def test_a_pillow_image_of_any_mode_keeps_its_greys(mode):
    if mode.startswith("I;16"):  # both bytes are equal, so their order does not matter
        picture = Image.frombytes(mode, PICTURE.size, (GREYS.astype(np.uint16) * 257).tobytes())
    else:
        base = {"La": "LA", "RGBa": "RGBA", "PA": "L", "P": "L"}.get(mode, "RGB")
        picture = PICTURE.convert(base).convert(mode, dither=Image.Dither.NONE)
    expected = (GREYS > 127) * 255 if mode == "1" else GREYS
    np.testing.assert_allclose(np.asarray(convert_picture("a", picture), int)[..., 1], expected, atol=1)


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (PICTURE.convert("I"), "no known white"),
        (PICTURE.convert("F"), "no known white"),
        (Image.new("L", (0, 3)), "no pixels"),
    ],
)
def test_a_pillow_image_that_has_no_clear_pixels_is_refused(picture, cause):
    with pytest.raises(InputError, match=cause):
        convert_picture("a", picture)


def test_a_centre_crop_cuts_the_sides_and_a_whole_resize_keeps_them():
    assert np.array_equal(Resize(32, "center").apply(PICTURE), np.asarray(PICTURE)[:, 8:40])
    assert np.array_equal(np.asarray(Resize(24, "whole").apply(PICTURE))[6, 4::8, 0], [40, 100, 160])


@pytest.mark.parametrize("resample", ["bicubic", "bilinear"])
def test_imagenets_crop_is_torchvisions_resize_to_256_and_crop_to_224(resample):
    expected = v2.CenterCrop(224)(v2.Resize(256, v2.InterpolationMode(resample))(PICTURE))
    assert np.array_equal(Resize(224, "imagenet", resample).apply(PICTURE), expected)


def colour_png(value):
    """One pixel of 16-bit RGB, which Pillow cannot save."""
    header, pixels = struct.pack(">2I5B", 1, 1, 16, 2, 0, 0, 0), zlib.compress(struct.pack(">B3H", 0, *[value] * 3))
    chunks = (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


@pytest.mark.parametrize(
    ("content", "dim"),
    [
        (encoded(Image.fromarray(GREYS.astype(np.uint16) * 4), "PNG"), True),
        (encoded(Image.fromarray(GREYS.astype(np.uint16) * 16), "TIFF"), True),
        (colour_png(4095), True),
        (colour_png(40_000), False),
        (FORMS["16-bit png"], False),
        (encoded(Image.fromarray(GREYS // 16), "PNG"), False),
    ],
    ids=["10 bits", "12 bits", "12 bits of colour", "full colour", "full grey", "dark in 8 bits"],
)
def test_a_16_bit_picture_that_uses_little_of_its_range_is_dim(tmp_path, content, dim):
    assert check_picture(write(tmp_path / "a.png", content))[1] is dim


def test_pillow_does_not_warn_of_a_picture_within_the_limit(tmp_path):
    with warnings.catch_warnings(action="error"), pytest.raises(InputError, match=r"truncated|not enough"):
        read_picture(write(tmp_path / "a.pbm", b"P4 12000 12000\n"))  # its size is judged before its pixels are missed
