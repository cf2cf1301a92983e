"""Whether two thumbnails show one picture that was saved again, resized, brightened, mirrored, cropped or turned.

A backbone's features cannot tell a copy from another photograph of the same kind of thing, so pixels are compared.
Arrays of thumbnails are [pictures, SIDE, SIDE, 3], with values from 0 to 255.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from czsl_models.data.listing import Thumbnail
from czsl_models.data.splits import alignment

SIDE = 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
WHITE = 245  # from this value on, brightening may have clipped a pixel
CLIPPED_WEIGHT = 0.01  # of such pixels, when the brightness is matched
LEAST_DETAIL = 0.75  # root mean square; a picture with less is blank, and is no picture's copy

# Each of these differences alone uses up the whole tolerance.
EDGE_TOLERANCE = 0.1  # at the edges, as a share of their contrast; it tells two shots of one thing apart
SPOT_TOLERANCE = 2.8  # grey levels, in any 3 x 3 pixels
SPOT_SHARE = 0.18  # of the contrast there, which is added to that tolerance
COLOUR_TOLERANCE = 8  # levels of a channel, in any 4 x 4 pixels
MOST_BRIGHTENING = 80  # likewise, before the brightness is matched
MOST_BRIGHTENING_ACROSS_LABELS = 6
CLIPPING = 8  # mean levels lost to clipping, at which the tolerance has doubled
FINE_STEP, COARSE_STEP = 8, 27  # in which a JPEG of quality 75 and of quality 30 stores the mean of 8 x 8 pixels
SMALL = 128  # pixels on the shorter side
MOST_BLUR = 0.15  # the share of the fine detail that resizing may take

# For crops and turns. The blurs are Gaussians, in pixels of a thumbnail.
COARSE_BLUR = 1.5  # for a first alignment, and for the search
COARSE_POINTS = 12  # on each side
FINE_BLUR = 1.0
FINE_POINTS = 24
COMPARED_REACH = 13 / 16  # of the way from the centre to the edge; beyond it, the blur would need what a crop removed
MOST_MOVEMENT = 0.15  # of any point, as a share of the side
MOST_COARSE_ERROR = 0.03  # as a share of the variance
MOST_FINE_ERROR = 0.1  # likewise, in the fine detail, which tells blank pictures and plain gradients apart
CROP_TOLERANCE, CROP_SPOT_TOLERANCE = 0.31, 1.55  # grey levels: the root mean square, and in any pixel
SLOPE_SHARE = 0.04  # the tolerance grows by this share for each level by which neighbours differ
COLOUR_WEIGHT = 0.15  # of squared errors in colour, which JPEG stores less exactly than brightness
STEADY, MOVED = 0.02, 0.03  # between these movements, the tolerance rises from `STEADY_SHARE` of it to all
STEADY_SHARE = 0.7  # two shots from a tripod hardly move, and must not pass for copies
SMALL_FOR_CROPS = 170  # pixels on the shorter side, below which the noise in a thumbnail grows


def compression_step(stored: Image.Image) -> int:
    """How coarsely a file's format rounds its pixels; 0 if it loses nothing."""
    if tables := getattr(stored, "quantization", None):
        return int(tables[min(tables)][0])
    return FINE_STEP if stored.format in ("WEBP", "AVIF", "HEIF") else 0


def thumbnail(picture: Image.Image, step: int) -> Thumbnail:
    """Make a picture's thumbnail, with the tolerances for comparing it. `step` is its file's `compression_step`.

    Compression noise reaches the thumbnail if the compression is coarse or the picture small, so the tolerance grows.
    For a small picture it grows only with its share of detail, since things on a plain background are too alike.
    """
    tolerance = float(np.interp(step, (FINE_STEP, COARSE_STEP), (1, 1.3)))
    crop_tolerance = tolerance * max(SMALL_FOR_CROPS / max(min(picture.size), SIDE), 1)
    small = Thumbnail(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes(), tolerance, crop_tolerance)
    if not step or min(picture.size) >= SMALL:
        return small
    contrast = _blur(_detail(stack([small]) @ LUMA) ** 2)
    detailed = float((contrast > contrast.mean() / 4).mean())
    return small._replace(tolerance=tolerance + 1.25 * (SMALL / max(min(picture.size), SIDE) - 1) * detailed**2)


def stack(thumbnails: Sequence[Thumbnail]) -> np.ndarray:
    pixels = b"".join(small.pixels for small in thumbnails)
    return np.frombuffer(pixels, np.uint8).reshape(-1, SIDE, SIDE, 3).astype(np.float32)


def has_detail(pictures: np.ndarray) -> np.ndarray:
    return np.asarray(_total(_detail(pictures @ LUMA) ** 2) >= (LEAST_DETAIL * SIDE) ** 2)


def describe(pictures: np.ndarray) -> np.ndarray:
    """Vectors of detail and colour, which mirroring leaves as they are and brightening changes little."""
    coarse = _pool(pictures, 8)
    colour = (coarse - (coarse @ LUMA)[..., None]) / (_total(coarse @ LUMA) / 8 + 1)[:, None, None, None]
    return np.hstack([_mirror_invariant(_unit(_detail(_pool(pictures @ LUMA, 2)))), _mirror_invariant(colour)])


def describe_aligned(pictures: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Vectors of coarse shape, which a small crop or turn changes little, and mirroring not at all.

    Similar pictures differ less than a picture and its crop do, so each is first aligned with a `typical` one.
    """
    grey = _coarse(pictures)
    target = np.broadcast_to(_coarse(typical[None] + typical[None, :, ::-1]), grey.shape)
    warps, errors = alignment.fit_warps(target, grey, alignment.no_warps(len(grey)), COARSE_POINTS, steps=3)
    # A picture that is unlike the typical one is warped less, or not at all.
    warps *= np.interp(errors, (MOST_COARSE_ERROR, 4 * MOST_COARSE_ERROR), (1, 0))[:, None, None]
    points = alignment.grid(COARSE_POINTS, alignment.REACH)
    shapes = alignment.standardised(alignment.sample(grey, points[:2] + 2 * warps @ points))
    return _mirror_invariant(shapes.reshape(-1, COARSE_POINTS, COARSE_POINTS) / COARSE_POINTS)


def similarity(one: Thumbnail, other: Thumbnail) -> float:
    """The correlation of the fine detail, with or without mirroring, and with or without aligning."""
    first, second = stack([one]), stack([other])
    turned, warps, _ = _align_coarsely(first, second)
    correlations = [_correlations(first, second), _correlations(*_align_finely(first, turned, warps)[:2])]
    return min(float(np.max(correlations)), 1.0)


def are_copies(ones: Sequence[Thumbnail], others: Sequence[Thumbnail], same_label: Sequence[bool]) -> np.ndarray:
    """Compare each of `ones` with its counterpart in `others`.

    A grey shirt on white is a brightened black one, so pictures with different labels must be equally bright.
    """
    first, second = stack(ones), stack(others)
    tolerance = np.maximum([one.tolerance for one in ones], [other.tolerance for other in others])
    is_mirrored = _correlations(first, second).argmax(0) == 1
    second = np.where(is_mirrored[:, None, None, None], second[:, :, ::-1], second)
    dark, bright = _darker_first(first, second)
    most = np.where(same_label, MOST_BRIGHTENING, MOST_BRIGHTENING_ACROSS_LABELS)
    near = np.abs(_pool(bright - dark, 4)).max((1, 2, 3)) <= most
    if near.any():
        near[near] = _difference(dark[near], bright[near]) <= tolerance[near]
    return np.asarray(near)


def are_crops(ones: Sequence[Thumbnail], others: Sequence[Thumbnail]) -> np.ndarray:
    """Whether each of `ones` is its counterpart in `others`, slightly cropped or turned."""
    first = stack(ones)
    second, warps, errors = _align_coarsely(first, stack(others))
    near = (errors <= MOST_COARSE_ERROR) & (alignment.movement(warps).max(1) <= MOST_MOVEMENT)
    if near.any():
        tolerance = np.maximum([one.crop_tolerance for one in ones], [other.crop_tolerance for other in others])[near]
        first, second, warps = _align_finely(first[near], second[near], warps[near])
        tolerance *= np.interp(alignment.movement(warps).max(1), (STEADY, MOVED), (STEADY_SHARE, 1))
        fine_errors = 2 - 2 * _correlations(first, second)[0]
        near[near] = (fine_errors <= MOST_FINE_ERROR) & (_aligned_difference(first, second) <= tolerance)
    return np.asarray(near)


def _align_coarsely(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The second pictures, mirrored where that fits better; their warps; and the errors that are left."""
    one, other = _coarse(first), _coarse(second)
    start = alignment.no_warps(len(first))
    warps, errors = alignment.fit_warps(one, other, start, COARSE_POINTS, steps=3)
    mirrored_warps, mirrored_errors = alignment.fit_warps(one, other[..., ::-1].copy(), start, COARSE_POINTS, steps=3)
    is_mirrored = mirrored_errors < errors
    warps[is_mirrored] = mirrored_warps[is_mirrored]
    second = np.where(is_mirrored[:, None, None, None], second[:, :, ::-1], second)
    return second, warps, np.minimum(errors, mirrored_errors)


def _align_finely(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What both pictures show, slightly blurred, and the warps that gave it."""
    greys = alignment.smooth_pair((first @ LUMA)[:, None], (second @ LUMA)[:, None], warps, FINE_BLUR)
    warps, _ = alignment.fit_warps(*greys, warps, FINE_POINTS, steps=3)
    colours = alignment.smooth_pair(np.moveaxis(first, 3, 1), np.moveaxis(second, 3, 1), warps, FINE_BLUR)
    return *alignment.overlap(*colours, warps, FINE_POINTS, COMPARED_REACH), warps


def _aligned_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What differs once the brightness is matched, as a share of the tolerance. Resampling errs most at edges."""
    dark, bright = _darker_first(first, second)
    error = _match_brightness(dark, bright, np.ones_like(dark)).clip(0, 255) - bright
    grey_error = error @ LUMA
    colour_error = ((error - grey_error[..., None]) ** 2).mean(3)
    allowance = 1 + SLOPE_SHARE * _slope(bright @ LUMA)
    squares = (grey_error**2 + COLOUR_WEIGHT * colour_error) / allowance**2
    overall, spot = np.sqrt(squares.mean((1, 2))), np.sqrt(squares.max((1, 2)))
    return np.asarray(np.maximum(overall / CROP_TOLERANCE, spot / CROP_SPOT_TOLERANCE))


def _difference(dark: np.ndarray, bright: np.ndarray) -> np.ndarray:
    """What differs once the brightness is matched, as a share of the tolerance."""
    is_clipped = _blur((bright >= WHITE).astype(np.float32)) > 0  # perhaps only in part, within a pixel
    matched = _match_brightness(dark, bright, np.where(is_clipped, np.float32(CLIPPED_WEIGHT), np.float32(1)))
    # Where highlights were clipped, a pixel may have gained anything from nothing to as much as any other.
    gain = ((matched - dark) * ~is_clipped).max((1, 2, 3), keepdims=True).clip(0)
    highest = np.maximum(matched, dark + gain)
    matched = np.where(is_clipped, bright.clip(np.minimum(dark, matched), highest), matched.clip(0, 255))

    error = matched - bright
    grey = error @ LUMA
    detail = _detail((matched + bright) @ LUMA) / 2
    colour = np.abs(_pool(error - grey[..., None], 4)).max((1, 2, 3)) / COLOUR_TOLERANCE

    # The part of the error that resizing explains, as a slight blur, does not count at the edges or in the worst spot.
    fine = _detail(grey)
    contrast = _blur(detail**2)
    blurred_share = (_total(fine * detail) / (_total(detail**2) + 1)).clip(-MOST_BLUR, MOST_BLUR)
    blur = blurred_share[:, None, None] * detail
    edges = np.sqrt(_total((fine - blur) ** 2 * contrast) / (_total(detail**2 * contrast) + 1)) / EDGE_TOLERANCE
    spot = (np.sqrt(_blur((grey - blur) ** 2)) / (SPOT_TOLERANCE + SPOT_SHARE * np.sqrt(contrast))).max((1, 2))
    lost = (gain * is_clipped).mean((1, 2, 3))  # at most; clipping takes detail with it
    return np.asarray(np.sqrt(edges**2 + spot**2 + colour**2) / (1 + np.minimum(lost / CLIPPING, 1.5)))


def _match_brightness(dark: np.ndarray, bright: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Apply the quadratic curve that best turns `dark` into `bright`. All channels share it, so it keeps the hue."""
    values = (dark / 128 - 1).reshape(len(dark), -1)
    change = (bright - dark).reshape(len(dark), -1)
    powers = np.stack([np.ones_like(values), values, values**2], axis=1)  # [pictures, 3, values]
    weighted = powers * weights.reshape(len(dark), 1, -1)
    curve = np.linalg.solve(weighted @ powers.mT + np.eye(3, dtype=np.float32) / 100, weighted @ change[..., None])
    return np.asarray(dark + (curve.mT @ powers).reshape(dark.shape))


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[2, pictures]: as they are, and with one mirrored."""
    one, other = (_unit(_detail(pictures @ LUMA)) for pictures in (first, second))
    return np.stack([_total(one * other), _total(one * other[:, :, ::-1])])


def _darker_first(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    swap = (_total(first) > _total(second))[:, None, None, None]
    return np.where(swap, second, first), np.where(swap, first, second)


def _mirror_invariant(pictures: np.ndarray) -> np.ndarray:
    """A vector for each picture, which mirroring leaves as it is."""
    left, right = np.split(pictures, 2, axis=2)
    halves = left + right[:, :, ::-1], np.abs(left - right[:, :, ::-1])
    return np.hstack([half.reshape(len(pictures), -1) for half in halves])


def _coarse(pictures: np.ndarray) -> np.ndarray:
    """Blurred and grey: [pictures, 1, SIDE, SIDE]."""
    return alignment.smooth((pictures @ LUMA)[:, None], COARSE_BLUR, SIDE)


def _slope(grey: np.ndarray) -> np.ndarray:
    """The levels by which neighbouring pixels differ, around each pixel."""
    down, across = np.gradient(grey, axis=(1, 2))
    return np.asarray(np.sqrt(_blur(down**2 + across**2)))


def _detail(grey: np.ndarray) -> np.ndarray:
    """What each pixel differs from its neighbours by."""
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
    """The sum of each picture's values."""
    return np.asarray(pictures.reshape(len(pictures), -1).sum(1))
