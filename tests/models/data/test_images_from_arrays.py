import numpy as np
import pytest

from czsl_models.data.images import picture_from_array
from czsl_models.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(6, 5, 4), dtype=np.uint8)


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., :3], PIXELS[..., :2], PIXELS[..., :1]])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_each_layout_and_type_gives_the_same_pixels(pixels, order, dtype):
    array = (pixels if dtype is np.uint8 else pixels / 255).astype(dtype).transpose(order)
    np.testing.assert_array_equal(picture_from_array(array), pixels.squeeze())


def test_16_bits_and_1_bit_are_scaled_as_in_a_file():
    for dtype in ("<u2", ">u2"):
        np.testing.assert_array_equal(picture_from_array((PIXELS.astype(int) * 256 + 7).astype(dtype)), PIXELS)
    np.testing.assert_array_equal(picture_from_array(PIXELS[..., 0] > 99), (PIXELS[..., 0] > 99) * 255)


def test_where_both_orders_fit_an_array_has_its_channels_last_and_a_tensor_is_refused():
    assert picture_from_array(PIXELS[:3]).size == (5, 3)
    with pytest.raises(InputError, match="first or last"):
        picture_from_array(PIXELS[:3], from_tensor=True)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (PIXELS.astype(float), "from 0 to 1, and this one lies from 0 to 2"),
        (PIXELS / 255 - 0.5, "not normalised"),
        (np.full((5, 5), np.nan), "nan"),
        (PIXELS.astype(np.int64), "int64 has no known range"),
        (np.zeros((5, 5, 5), np.uint8), "1 to 4 channels"),
        (PIXELS[None], r"predict\(batch\)"),
        (PIXELS[0, 0], r"shape \(4,\) is not a picture"),
        (PIXELS[:0], "is not a picture"),
    ],
)
def test_a_doubtful_array_is_refused_with_the_cause(array, message):
    with pytest.raises(InputError, match=message):
        picture_from_array(array)
