"""A picture's colours in sRGB, and the background that replaces its transparency.

The lines of Python in docs/export.md do the same, so change them with this module.
"""

import io
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import chain

import numpy as np
from PIL import Image, ImageCms

SAMPLE_LEVELS = range(0, 256, 15)  # of each channel, on which a profile is compared with sRGB
NEARLY_WHITE = 230  # in every channel
WHITE, GREY = (255, 255, 255), (128, 128, 128)
BAND_PIXELS = 2**20
PROFILE_MODES = {"CMYK": "CMYK", "1": "L", "L": "L", "LA": "L"}  # that a picture's profile is for, if not RGB


def opaque_srgb(picture: Image.Image, profile: object) -> Image.Image:
    """An 8-bit picture as a new one in RGB. `profile` is what its file holds as an ICC profile."""
    mode = PROFILE_MODES.get(picture.mode, "RGB")
    transform = _to_srgb(profile, mode) if isinstance(profile, bytes) else None

    def srgb(band: Image.Image) -> Image.Image:
        return transform.apply(_in_mode(band, mode)) if transform else _in_mode(band, "RGB")

    def on_background(band: Image.Image, colour: tuple[int, ...]) -> Image.Image:
        band = _in_mode(band, "RGBA")
        colours = srgb(band)
        colours.putalpha(band.getchannel("A"))
        return Image.alpha_composite(Image.new("RGBA", band.size, colour), colours).convert("RGB")

    if not picture.has_transparency_data:
        return in_bands(picture, srgb)
    alpha = np.asarray(in_bands(picture, lambda band: _in_mode(band, "RGBA").getchannel("A")))
    if alpha.min() == 255:
        return in_bands(picture, lambda band: srgb(_in_mode(band, "RGBA")))
    on_white = in_bands(picture, partial(on_background, colour=WHITE))
    if not _vanishes_on_white(on_white, alpha):
        return on_white
    del on_white  # to free its memory first
    return in_bands(picture, partial(on_background, colour=GREY))


def in_bands(picture: Image.Image, convert: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """Convert a picture a few rows at a time, so that the steps between need little memory."""
    converted = ((top, convert(band)) for top, band in _bands(picture))
    _, first = next(converted)
    if first.size == picture.size:
        return first
    whole = Image.new(first.mode, picture.size)
    for top, band in chain([(0, first)], converted):
        whole.paste(band, (0, top))
    return whole


def _bands(picture: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Yield copies of the picture's bands, each with the number of its first row."""
    rows = max(BAND_PIXELS // picture.width, 1)
    for top in range(0, picture.height, rows):
        yield top, picture.crop((0, top, picture.width, min(top + rows, picture.height)))


@lru_cache(maxsize=16)  # a transform can take longer to build than to apply
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is a form of sRGB. Also if it is damaged or for another mode, as in a browser."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    grid = np.stack(np.meshgrid(*[SAMPLE_LEVELS] * 3), axis=-1).reshape(1, -1, 3)
    sample = Image.fromarray(grid.astype(np.uint8)).convert(mode)
    change = np.abs(np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))).mean()
    return transform if change > 1 else None


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    return picture if picture.mode == mode else picture.convert(mode)  # `convert` would copy it


def _vanishes_on_white(on_white: Image.Image, alpha: np.ndarray) -> bool:
    """Whether a cut-out is nine tenths white, and so is most of its outline."""
    translucent = int(0.9 * alpha.max())
    shown = solid = outline = shown_outline = 0  # counts of pixels
    for top, band in _bands(on_white):
        shows = np.any([np.asarray(channel) < NEARLY_WHITE for channel in band.split()], axis=0)
        around = alpha.take(np.arange(top - 1, top + band.height + 1), axis=0, mode="wrap") > translucent
        above, is_solid, below = around[:-2], around[1:-1], around[2:]
        is_outline = is_solid & ~(above & below & np.roll(is_solid, 1, axis=1) & np.roll(is_solid, -1, axis=1))
        shown += int(np.count_nonzero(shows))
        solid += int(np.count_nonzero(is_solid))
        outline += int(np.count_nonzero(is_outline))
        shown_outline += int(np.count_nonzero(shows & is_outline))
    return shown < solid / 10 and shown_outline < outline / 2
