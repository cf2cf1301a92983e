"""Whether two thumbnails show one picture that was saved again, resized, brightened or mirrored.

A backbone's features cannot tell a copy from another photograph of the same kind of thing, so pixels are compared.
Arrays of thumbnails are [pictures, SIDE, SIDE, 3], with values from 0 to 255.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from czsl_models.data.listing import Thumbnail

SIDE = 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
WHITE = 245  # from this value on, brightening may have clipped a pixel
CLIPPED_WEIGHT = 0.01  # of such pixels, when the brightness is matched
LEAST_DETAIL = 0.75  # root mean square; a picture with less is blank, and is no picture's copy

# Each of these differences alone uses up the whole tolerance.
EDGE_TOLERANCE = 0.1  # at the edges, as a share of their contrast; it tells two shots of one thing apart
SPOT_TOLERANCE, SPOT_SHARE = 2.8, 0.18  # in any 3 x 3 pixels: grey levels, plus a share of the contrast there
COLOUR_TOLERANCE = 8  # levels of a channel, in any 4 x 4 pixels
MOST_BRIGHTENING, MOST_BRIGHTENING_ACROSS_LABELS = 80, 6  # likewise, before the brightness is matched
CLIPPING = 8  # mean levels lost to clipping, at which the tolerance has doubled
FINE_STEP, COARSE_STEP = 8, 27  # in which a JPEG of quality 75 and of quality 30 stores the mean of 8 x 8 pixels
SMALL = 128  # pixels on the shorter side
MOST_BLUR = 0.15  # the share of the fine detail that resizing may take


def compression_step(stored: Image.Image) -> int:
    """How coarsely a file's format rounds its pixels; 0 if it loses nothing."""
    if tables := getattr(stored, "quantization", None):
        return int(tables[min(tables)][0])
    return FINE_STEP * (stored.format in ("WEBP", "AVIF", "HEIF"))


def thumbnail(picture: Image.Image, step: int) -> Thumbnail:
    """A thumbnail shows the noise of a coarse compression, or of any in a small picture, so copies may differ more.

    For a small picture that is safe only as far as it is full of detail: things on a plain background are too alike.
    """
    tolerance = float(np.interp(step, (FINE_STEP, COARSE_STEP), (1, 1.3)))
    small = Thumbnail(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes(), tolerance)
    if not step or min(picture.size) >= SMALL:
        return small
    contrast = _blur(_detail(stack([small]) @ LUMA) ** 2)
    detailed = float((contrast > contrast.mean() / 4).mean())
    return small._replace(tolerance=tolerance + 1.25 * (SMALL / max(min(picture.size), SIDE) - 1) * detailed**2)


def stack(thumbnails: Sequence[Thumbnail]) -> np.ndarray:
    pixels = b"".join(each.pixels for each in thumbnails)
    return np.frombuffer(pixels, np.uint8).reshape(-1, SIDE, SIDE, 3).astype(np.float32)


def has_detail(pictures: np.ndarray) -> np.ndarray:
    return np.asarray(_total(_detail(pictures @ LUMA) ** 2) >= (LEAST_DETAIL * SIDE) ** 2)


def describe(pictures: np.ndarray) -> np.ndarray:
    """Vectors of detail and colour, which mirroring leaves as they are and brightening changes little."""
    coarse = _pool(pictures, 8)
    colour = (coarse - (coarse @ LUMA)[..., None]) / (_total(coarse @ LUMA) / 8 + 1)[:, None, None, None]
    parts = []
    for part in (_unit(_detail(_pool(pictures @ LUMA, 2))), colour):
        left, right = np.split(part, 2, axis=2)
        parts += [left + right[:, :, ::-1], np.abs(left - right[:, :, ::-1])]
    return np.hstack([part.reshape(len(pictures), -1) for part in parts])


def similarity(one: Thumbnail, other: Thumbnail) -> float:
    """The correlation of the fine detail, with or without mirroring."""
    return min(float(_correlations(stack([one]), stack([other])).max()), 1.0)


def are_copies(ones: Sequence[Thumbnail], others: Sequence[Thumbnail], same_label: Sequence[bool]) -> np.ndarray:
    """Compare each of `ones` with its counterpart in `others`.

    A grey shirt on white is a brightened black one, so pictures with different labels must be equally bright.
    """
    first, second = stack(ones), stack(others)
    tolerance = np.maximum([each.tolerance for each in ones], [each.tolerance for each in others])
    second = np.where(_correlations(first, second).argmax(0)[:, None, None, None], second[:, :, ::-1], second)
    swap = (_total(first) > _total(second))[:, None, None, None]
    dark, bright = np.where(swap, second, first), np.where(swap, first, second)
    most = np.where(same_label, MOST_BRIGHTENING, MOST_BRIGHTENING_ACROSS_LABELS)
    near = np.abs(_pool(bright - dark, 4)).max((1, 2, 3)) <= most
    if near.any():
        near[near] = _difference(dark[near], bright[near]) <= tolerance[near]
    return np.asarray(near)


def _difference(dark: np.ndarray, bright: np.ndarray) -> np.ndarray:
    """What differs once the brightness is matched, as a share of the tolerance."""
    is_clipped = _blur((bright >= WHITE).astype(np.float32)) > 0  # perhaps only in part, within a pixel
    matched = _match_brightness(dark, bright, np.where(is_clipped, np.float32(CLIPPED_WEIGHT), np.float32(1)))
    # Where highlights were clipped, a pixel may have gained anything from nothing to as much as any other.
    gain = ((matched - dark) * ~is_clipped).max((1, 2, 3), keepdims=True).clip(0)
    highest = np.maximum(matched, dark + gain)
    matched = np.where(is_clipped, bright.clip(np.minimum(dark, matched), highest), matched.clip(0, 255))
    error = matched - bright
    grey, detail = error @ LUMA, _detail((matched + bright) @ LUMA) / 2
    colour = np.abs(_pool(error - grey[..., None], 4)).max((1, 2, 3)) / COLOUR_TOLERANCE

    fine, contrast = _detail(grey), _blur(detail**2)
    blur = (_total(fine * detail) / (_total(detail**2) + 1)).clip(-MOST_BLUR, MOST_BLUR)[:, None, None] * detail
    edges = np.sqrt(_total((fine - blur) ** 2 * contrast) / (_total(detail**2 * contrast) + 1)) / EDGE_TOLERANCE
    spot = (np.sqrt(_blur((grey - blur) ** 2)) / (SPOT_TOLERANCE + SPOT_SHARE * np.sqrt(contrast))).max((1, 2))
    lost = (gain * is_clipped).mean((1, 2, 3))  # at most; clipping takes detail with it
    return np.asarray(np.sqrt(edges**2 + spot**2 + colour**2) / (1 + np.minimum(lost / CLIPPING, 1.5)))


def _match_brightness(dark: np.ndarray, bright: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Apply the quadratic curve that best turns `dark` into `bright`. All channels share it, so it keeps the hue."""
    values, change = (each.reshape(len(dark), -1) for each in (dark / 128 - 1, bright - dark))
    powers = np.stack([np.ones_like(values), values, values**2], axis=1)  # [pictures, 3, values]
    weighted = powers * weights.reshape(len(dark), 1, -1)
    curve = np.linalg.solve(weighted @ powers.mT + np.eye(3, dtype=np.float32) / 100, weighted @ change[..., None])
    return np.asarray(dark + (curve.mT @ powers).reshape(dark.shape))


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[2, pictures]: as they are, and with one mirrored."""
    one, other = (_unit(_detail(each @ LUMA)) for each in (first, second))
    return np.stack([_total(one * other), _total(one * other[:, :, ::-1])])


def _detail(grey: np.ndarray) -> np.ndarray:
    return np.asarray(grey - _blur(grey))


def _blur(pictures: np.ndarray) -> np.ndarray:
    """The mean of each 3 x 3 pixels."""
    padded = np.concatenate([pictures[:, :1], pictures, pictures[:, -1:]], axis=1)
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    padded = np.concatenate([rows[:, :, :1], rows, rows[:, :, -1:]], axis=2)
    return np.asarray((padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]) / 9)


def _pool(pictures: np.ndarray, side: int) -> np.ndarray:
    """The mean of each block of `side` x `side` pixels."""
    rows = np.asarray(sum(pictures[:, start::side] for start in range(side)))
    return np.asarray(sum(rows[:, :, start::side] for start in range(side)) / side**2)


def _unit(grey: np.ndarray) -> np.ndarray:
    return np.asarray(grey / np.sqrt(_total(grey**2) + 1e-6)[:, None, None])


def _total(pictures: np.ndarray) -> np.ndarray:
    return np.asarray(pictures.reshape(len(pictures), -1).sum(1))
