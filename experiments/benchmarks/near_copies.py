"""The search for near copies: how its time grows, how many copies it finds, and how many pictures it joins wrongly."""

import io
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import numpy as np
import tyro
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from czsl_models.data.config import TableConfig
from czsl_models.data.findings import Findings
from czsl_models.data.images import read_picture
from czsl_models.data.listing import NamedPair, PictureRow
from czsl_models.data.readers.sources import read_source
from czsl_models.data.splits.near_copies import find_centres, mark_near_copies
from czsl_models.data.splits.thumbnails import compression_step, thumbnail

Labelled = tuple[Image.Image, NamedPair]

COLOURS = ("red", "darkred", "pink", "blue", "navy", "green", "black", "dimgrey", "silver", "beige")
OUTLINES = 20


def saved(picture: Image.Image, quality: int = 90) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def brightened(picture: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(factor)


def trimmed(picture: Image.Image, share: float) -> Image.Image:
    """Each side loses up to this share of the picture, in whole pixels. The pixels seed the draw."""
    random = Random(zlib.crc32(picture.tobytes()))
    left, top, right, bottom = (random.randint(0, round(share * side)) for side in picture.size * 2)
    return picture.crop((left, top, picture.width - right, picture.height - bottom))


def turned(picture: Image.Image, degrees: float) -> Image.Image:
    """The corners that the turn leaves empty are black."""
    return picture.rotate(degrees, Image.Resampling.BICUBIC)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "quality 75": lambda picture: saved(picture, 75),
    "quality 30": lambda picture: saved(picture, 30),
    "half the size": lambda picture: saved(ImageOps.scale(picture, 0.5, Image.Resampling.BILINEAR), 85),
    "brightness x 0.8": lambda picture: saved(brightened(picture, 0.8)),
    "brightness x 1.15": lambda picture: saved(brightened(picture, 1.15)),
    "brightness x 1.3": lambda picture: saved(brightened(picture, 1.3)),
    "mirrored": lambda picture: saved(ImageOps.mirror(picture)),
    "all four": lambda picture: saved(ImageOps.mirror(brightened(ImageOps.scale(picture, 0.7), 1.15)), 70),
    "trimmed by up to 5%": lambda picture: saved(trimmed(picture, 0.05)),
    "trimmed by up to 10%": lambda picture: saved(trimmed(picture, 0.1)),
    "turned by 2 degrees": lambda picture: saved(turned(picture, 2)),
    "turned by 5 degrees": lambda picture: saved(turned(picture, -5)),
    "turned, trimmed, brighter and mirrored": lambda picture: saved(
        ImageOps.mirror(brightened(trimmed(turned(picture, 3), 0.05), 1.1)), 75
    ),
}


def main(small: int = 20_000, large: int = 200_000, photos: tuple[Path, ...] = (), products: int = 2_000) -> None:
    """Time the search in CPU seconds, from thumbnails that are in memory. Then count its mistakes.

    Args:
        small: Pictures in the first set that is timed.
        large: Pictures in the second set.
        photos: Data sets without near copies. Half of their groups, which set no tolerance, get altered copies.
        products: Pictures in the generated catalogue whose mistakes are counted.
    """
    for name, make in (("a catalogue on white", catalogue), ("copies of one picture", one_picture)):
        rows = as_rows(make(large))
        first, second = (cpu_seconds(rows[:count]) for count in (small, large))
        print(f"{name}: {small:,} in {first:.1f} s, {large:,} in {second:.1f} s, {second / first:.1f} times as long")
    for name, is_lopsided in (("catalogue", False), ("lopsided catalogue", True)):
        pictures = [(saved(picture), pair) for picture, pair in catalogue(products, is_lopsided, side=128, seed=1)]
        count_mistakes(name, pictures, list(range(products // 10)))
    for folder in photos:
        rows = read_source(TableConfig(data=str(folder)), Findings()).rows
        held_out = [at for at, row in enumerate(rows) if zlib.crc32((row.group or "".join(row.pair)).encode()) % 2]
        count_mistakes(folder.name, [(read_picture(row.path), row.pair) for row in rows], held_out)


def cpu_seconds(rows: list[PictureRow]) -> float:
    start = time.process_time()
    find_centres(rows)
    return time.process_time() - start


def count_mistakes(name: str, pictures: list[Labelled], copied: list[int]) -> None:
    """Search the pictures alone, and then with one kind of copy at a time."""
    rows = as_rows(iter(pictures))
    sizes = Counter(row.original for row in mark_near_copies(rows) if row.original)
    print(f"{name}: {sizes.total():,} of {len(rows):,} different pictures are joined, in {len(sizes):,} groups")
    for kind, change in CHANGES.items():
        copies = as_rows(((change(pictures[at][0]), pictures[at][1]) for at in copied), first=len(rows))
        marked = [row.original for row in mark_near_copies(rows + copies)]
        recognised = sum(marked[at] == original != "" for at, original in zip(copied, marked[len(rows) :], strict=True))
        print(f"  {kind}: {recognised / len(copied):.1%} of {len(copied):,} copies are found")


def as_rows(pictures: Iterator[Labelled], first: int = 0) -> list[PictureRow]:
    rows = []
    for number, (picture, pair) in enumerate(pictures, first):
        small = thumbnail(picture, compression_step(picture))
        rows.append(PictureRow("", Path(), pair, digest=f"{zlib.crc32(number.to_bytes(4)):08x}", thumbnail=small))
    return rows


def catalogue(count: int, is_lopsided: bool = False, side: int = 64, seed: int = 0) -> Iterator[Labelled]:
    """Centred products on white. Each has one of a few outlines, a print of its own, and comes in every colour.

    In a lopsided catalogue, nine in ten products have the same outline.
    """
    random = Random(seed)
    for number in range(count):
        if number % len(COLOURS) == 0:
            outline = 0 if is_lopsided and random.random() < 0.9 else random.randrange(OUTLINES)
            marks = [(random.uniform(0.35, 0.65), random.uniform(0.35, 0.65)) for _ in range(5)]
        picture, colour = Image.new("RGB", (side, side), "white"), COLOURS[number % len(COLOURS)]
        draw = ImageDraw.Draw(picture)
        draw.regular_polygon((side / 2, side / 2, 0.45 * side), 4 + outline % 5, 17 * outline, fill=colour)
        for x, y in marks:
            draw.circle((x * side, y * side), side / 25, fill="goldenrod")
        yield picture, (colour, f"outline {outline}")


def one_picture(count: int) -> Iterator[Labelled]:
    """Copies that each have noise of their own."""
    random = np.random.default_rng(0)
    pixels = random.integers(250, size=(32, 32, 3), dtype=np.uint8)
    for _ in range(count):
        yield Image.fromarray(pixels + random.integers(3, size=pixels.shape, dtype=np.uint8)), ("one", "picture")


if __name__ == "__main__":
    tyro.cli(main)
