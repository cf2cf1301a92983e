"""Finding the small crop or turn between two square pictures, by the method of Lucas and Kanade.

Points are [..., 2, points], with x and y from -1 to 1 across a picture. A warp is [2, 3], and gives the point (x, y, 1)
a displacement. Each picture goes half of the way: what lies at the point less the displacement in the first picture
lies at the point plus the displacement in the second.
"""

import numpy as np

REACH = 0.75  # of the points that are fitted, which leaves out what a crop removes and the corners that a turn fills
DAMPING = 0.003  # keeps a warp still in directions of which a picture says nothing, as along stripes
THUMBNAIL_VARIANCE = 1 / 6  # in square pixels, of the bilinear filter that made the pictures


def no_warps(count: int) -> np.ndarray:
    return np.zeros((count, 2, 3), np.float32)


def movement(warps: np.ndarray) -> np.ndarray:
    """[pictures, 2]: the farthest that a point moves from one picture to the other, as a share of width and height."""
    return np.asarray(np.abs(warps).sum(2))


def grid(side: int, reach: float) -> np.ndarray:
    """[3, side x side]: x, y and 1, row by row."""
    x, y = np.meshgrid(*[np.linspace(-reach, reach, side, dtype=np.float32)] * 2)
    return np.stack([x.ravel(), y.ravel(), np.ones(side * side, np.float32)])


def smooth(pictures: np.ndarray, sigma: float, side: int, stretch: np.ndarray | None = None) -> np.ndarray:
    """Blur [pictures, channels, height, width] by a Gaussian of `sigma` pixels, and resample them to `side`.

    A picture that is stretched, by the shares [pictures, 2] of x and y, is blurred as if before it was stretched.
    """
    scales = np.ones((1, 2), np.float32) if stretch is None else 1 + stretch.clip(-0.2, 0.2)
    variances = (sigma**2 + THUMBNAIL_VARIANCE) * scales**2 - THUMBNAIL_VARIANCE
    old_centres = np.arange(pictures.shape[-1], dtype=np.float32) + 0.5
    new_centres = (np.arange(side, dtype=np.float32) + 0.5) * pictures.shape[-1] / side
    exponents = (new_centres[:, None] - old_centres) ** 2 / (-2 * variances[..., None, None])
    kernels = np.exp(exponents.clip(min=-30))  # [pictures, 2, side, old side]; tinier numbers are slow to multiply
    kernels /= kernels.sum(-1, keepdims=True)
    return np.asarray(kernels[:, 1:] @ pictures @ kernels[:, :1].mT)


def sample(pictures: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The bilinear values [pictures, channels, points] of [pictures, channels, side, side] at each picture's points."""
    count, channels, side, _ = pictures.shape
    places = ((points + 1) * (side / 2) - 0.5).clip(0, side - 1.001)
    corners = np.floor(places)
    across, down = np.split(places - corners, 2, axis=1)
    starts = side * side * np.arange(count * channels).reshape(count, channels, 1)
    top_left = starts + (corners[:, 1:] * side + corners[:, :1]).astype(int)
    values = pictures.ravel()
    top = values.take(top_left) * (1 - across) + values[1:].take(top_left) * across
    bottom = values[side:].take(top_left) * (1 - across) + values[side + 1 :].take(top_left) * across
    return np.asarray(top + (bottom - top) * down)


def standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-3))


def fit_warps(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray, side: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Improve the warps between smooth grey pictures [pictures, 1, height, width], on `side` x `side` points.

    Also returns the squared error that the last step expects to leave, as a share of the pictures' variance.
    """
    points = grid(side, REACH)
    for _ in range(steps):
        displacements = warps @ points
        one = standardised(sample(first, points[:2] - displacements))  # [pictures, 1, points]
        other = standardised(sample(second, points[:2] + displacements))
        both = one + other
        down, across = np.gradient(both.reshape(-1, side, side), 2 * REACH / (side - 1), axis=(1, 2))
        # Contrast and brightness are fitted too. Otherwise a plain shape that grows would pass for a change in them.
        slopes = [across.reshape(both.shape) * points, down.reshape(both.shape) * points, both, np.ones_like(both)]
        jacobian = np.concatenate(slopes, axis=1)  # [pictures, 8, points]
        damping = DAMPING * side**2 * np.eye(8, dtype=np.float32)
        change = np.linalg.solve(jacobian @ jacobian.mT + damping, jacobian @ (one - other).mT)
        warps = warps + change[:, :6].reshape(-1, 2, 3)
    return warps, ((one - other - change.mT @ jacobian) ** 2).mean((1, 2))


def smooth_pair(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Blur the pictures so that they are equally sharp once warped. Their size doubles, for more exact sampling."""
    stretch = warps[:, [0, 1], [0, 1]]  # the diagonal
    side = 2 * first.shape[-1]
    return smooth(first, sigma, side, -stretch), smooth(second, sigma, side, stretch)


def overlap(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray, side: int, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """What both pictures show within `reach` of their centres, each as [pictures, side, side, channels]."""
    points = np.tile(grid(side, 1), (len(warps), 1, 1))
    points[:, :2] *= reach - movement(warps)[..., None]
    displacements = warps @ points
    one = sample(first, points[:, :2] - displacements)
    other = sample(second, points[:, :2] + displacements)
    shape = len(warps), side, side, first.shape[1]
    return one.mT.reshape(shape), other.mT.reshape(shape)
