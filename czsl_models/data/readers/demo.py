"""The demo data set: coloured or patterned shapes among clutter, rendered from a fixed seed and kept in the cache."""

import colorsys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from czsl_models.data.cache import cache_folder
from czsl_models.data.dataset import SplitName
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.io.files import atomic
from czsl_models.io.progress import progress

VERSION = "1"  # names its folder in the cache: raise it when the pictures change
SEED = 0

# Pictures of a pair in each split, by the pair's role.
PICTURES: dict[str, dict[SplitName, int]] = {
    "S": {"train": 16, "val": 4, "test": 4},
    "v": {"val": 11},
    "t": {"test": 11},
}
# A row for each state and a column for each shape: (S)een, or unseen in (v)alidation or (t)est.
ROLES = (
    "SSvStv",
    "tSStSv",
    "vtSSvS",
    "StvSSt",
    "tSvtSS",
    "SvSvtS",
)

SIZE = 96
CANVAS = 2 * SIZE  # drawn large and then reduced, for smooth edges
CLUTTER = 7  # strokes and specks behind the shape

HUES = {"red": 0.0, "green": 0.33, "blue": 0.62}
PATTERNS = ("striped", "dotted", "checkered")
STATES = (*HUES, *PATTERNS)
SHAPES = ("circle", "square", "triangle", "star", "cross", "heart")


def read_demo() -> Listing:
    """List the demo's pictures, rendering those that are not in the cache."""
    with cache_folder("demo", VERSION) as folder:
        rows = list(_rows(folder))
        missing = {number: row for number, row in enumerate(rows) if not row.path.exists()}
        with progress("Rendering the demo", len(missing)) as advance:
            for number, row in missing.items():
                with atomic(row.path) as temporary:
                    render(*row.pair, np.random.default_rng([SEED, number])).save(temporary, "PNG")
                advance(1)
    return Listing("demo", rows, "synthetic")


def _rows(folder: Path) -> Iterator[PictureRow]:
    for (state, shape), role in zip(product(STATES, SHAPES), "".join(ROLES), strict=True):
        for split, count in PICTURES[role].items():
            for number in range(count):
                yield PictureRow("", folder / f"{state}-{shape}-{split}-{number:02}.png", (state, shape), split)


def render(state: str, shape: str, rng: Generator) -> Image.Image:
    """Draw one of the `SHAPES` in one of the `STATES`, among clutter and under uneven light."""
    scene = _background(rng)
    scene.paste(_surface(state, rng), mask=_silhouette(shape, rng))
    _draw_stroke(scene, rng)  # one stroke may pass in front
    return _with_camera_flaws(scene, rng)


def _colour(hue: float, saturation: float, value: float) -> tuple[int, int, int]:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue


def _background(rng: Generator) -> Image.Image:
    patches = rng.uniform(95, 165) + rng.normal(0, 13, (4, 4, 3))
    scene = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((CANVAS, CANVAS), Image.Resampling.BICUBIC)
    for _ in range(CLUTTER):
        _draw_stroke(scene, rng)
    return scene


def _draw_stroke(scene: Image.Image, rng: Generator) -> None:
    start = rng.uniform(0, CANVAS, 2)
    end = start + rng.normal(0, CANVAS / 6, 2)
    colour = _colour(rng.random(), rng.uniform(0.1, 0.8), rng.uniform(0.3, 0.95))
    ImageDraw.Draw(scene).line([*start, *end], colour, width=int(rng.integers(3, 11)))


def _surface(state: str, rng: Generator) -> Image.Image:
    if state in HUES:
        colour = _colour(HUES[state] + rng.normal(0, 0.025), rng.uniform(0.5, 0.95), rng.uniform(0.55, 0.95))
        return Image.new("RGB", (CANVAS, CANVAS), colour)
    light = _colour(rng.random(), rng.uniform(0, 0.35), rng.uniform(0.8, 1))
    dark = _colour(rng.random(), rng.uniform(0, 0.6), rng.uniform(0.1, 0.4))
    return Image.fromarray(np.where(_pattern(state, rng)[..., None], dark, light).astype(np.uint8))


def _pattern(state: str, rng: Generator) -> np.ndarray:
    """Where a pattern is dark: bool [canvas, canvas]."""
    y, x = np.mgrid[:CANVAS, :CANVAS]
    cells = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi)) / rng.uniform(17, 27)
    across, down = cells.real % 1 - 0.5, cells.imag % 1 - 0.5
    patterns = {"striped": across < 0, "dotted": np.hypot(across, down) < 0.28, "checkered": across * down < 0}
    return np.asarray(patterns[state])


def _outline(shape: str) -> np.ndarray:
    """A shape's corners, as complex numbers within about 1 of its centre."""
    turn = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    ring = -1j * np.exp(1j * turn)
    heart_height = 13 * np.cos(turn) - 5 * np.cos(2 * turn) - 2 * np.cos(3 * turn) - np.cos(4 * turn)
    outlines = {
        "circle": 0.85 * ring,
        "square": ring[::15] * np.exp(1j * np.pi / 4),
        "triangle": 1.1 * ring[::20],
        "star": ring[::6] * np.tile([1.1, 0.55], 5),
        "cross": np.outer(ring[::15], [0.95 - 0.36j, 0.95 + 0.36j, 0.36 + 0.36j]).ravel(),
        "heart": 0.95 * np.sin(turn) ** 3 - 1j * (heart_height + 2) / 17,
    }
    return np.asarray(outlines[shape])


def _silhouette(shape: str, rng: Generator) -> Image.Image:
    corners = _outline(shape) * np.exp(1j * rng.uniform(-0.7, 0.7))
    corners = corners.real * rng.uniform(0.8, 1.1) + 1j * corners.imag * rng.uniform(0.8, 1.1)
    radius = rng.uniform(0.23, 0.38)
    centre = complex(*rng.uniform(radius, 1 - radius, 2))
    mask = Image.new("L", (CANVAS, CANVAS))
    ImageDraw.Draw(mask).polygon([(point.real, point.imag) for point in CANVAS * (centre + radius * corners)], 255)
    return mask


def _with_camera_flaws(scene: Image.Image, rng: Generator) -> Image.Image:
    """Add what a camera would: blur, light that falls off to one side, a colour cast and noise."""
    pixels = np.asarray(scene.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.6))).reduce(CANVAS // SIZE))
    slope = np.tensordot(rng.uniform(-0.4, 0.4, 2), np.mgrid[:SIZE, :SIZE] / SIZE - 0.5, axes=1)
    light = (rng.uniform(0.7, 1.15) + slope)[..., None] * rng.uniform(0.9, 1.1, 3)
    noisy = pixels * light + rng.normal(0, rng.uniform(2, 7), pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
