"""A picture's colours in sRGB, and the background that replaces its transparency.

The lines of Python in docs/export.md do the same, so change them with this module.
"""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

SAMPLE_LEVELS = range(0, 256, 15)  # of each channel, on which a profile is compared with sRGB
NEARLY_WHITE = 230  # in every channel
GREY = (128, 128, 128)


def opaque_srgb(picture: Image.Image, profile: object) -> Image.Image:
    """An 8-bit picture as RGB. `profile` is what its file holds as an ICC profile."""
    mode = "CMYK" if picture.mode == "CMYK" else "L" if picture.mode in ("1", "L", "LA") else "RGB"
    transform = _to_srgb(profile, mode) if isinstance(profile, bytes) else None
    alpha = None
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        alpha = picture.getchannel("A")
    colours = transform.apply(_in_mode(picture, mode)) if transform else _in_mode(picture, "RGB")
    if alpha is None or alpha.getextrema() == (255, 255):
        return colours
    colours.putalpha(alpha)
    on_white = _on_background(colours, "white")
    return _on_background(colours, GREY) if _has_lost_its_shape(on_white, np.asarray(alpha)) else on_white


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


def _on_background(picture: Image.Image, colour: str | tuple[int, ...]) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", picture.size, colour), picture).convert("RGB")


def _has_lost_its_shape(on_white: Image.Image, alpha: np.ndarray) -> bool:
    """Whether a cut-out is nine tenths white, and so is most of its outline."""
    shows = np.any([np.asarray(channel) < NEARLY_WHITE for channel in on_white.split()], axis=0)
    solid = alpha > int(0.9 * alpha.max())
    if shows.sum() >= solid.sum() / 10:
        return False
    outline = solid & ~np.all([np.roll(solid, step, axis) for step in (1, -1) for axis in (0, 1)], axis=0)
    return bool(shows[outline].sum() < outline.sum() / 2)
