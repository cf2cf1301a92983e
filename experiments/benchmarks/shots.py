"""What finding the shots of one thing does to a fit's promise, and how the search's time grows.

python -m experiments.benchmarks.shots promise vegnet set-cards chop
python -m experiments.benchmarks.shots growth
"""

import csv
import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from PIL import Image, ImageDraw

from czsl_models.core.devices import CPU
from czsl_models.core.model import build_model
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.config import TableConfig
from czsl_models.data.label_table import LabelTable
from czsl_models.data.load import load_table
from czsl_models.data.splits.folds import picture_folds
from czsl_models.tagging.shipping import cross_validate
from czsl_models.tagging.shots import find_shots, group_shots
from czsl_models.tagging.training import first_pairs
from experiments.benchmarks.long_tail import early_and_later, fit_settings, fitted, later_figures

SIDE, MOST_TRIMMED, CROPS = 60, 3, 2  # a product's pixels, those that a crop takes from each edge, and its crops
COLOURS, KINDS = 6, 6
WIDTH = 3 * 768  # of the vectors that SigLIP gives the search


class Case(NamedTuple):
    name: str
    early: LabelTable  # to fit on
    later: LabelTable  # of other groups


def promise(photos: list[Path], /, products: int = 150, backbone: str = SIGLIP, size: int = 144) -> None:
    """Fit `stack` with no groups and no near copies marked, without and with the search, and test it on other groups.

    Args:
        photos: Labelled sets of photographs. Each is tried whole, and with only two pairs that share no name.
        products: How many generated products have crops. Twice as many have none.
        backbone: The frozen network.
        size: Of the pictures, in pixels.
    """
    print("set | pictures | shots found | promised without the search | promised | later")
    with TemporaryDirectory() as folder:
        for case in product_cases(Path(folder), products):
            print(measure(case, backbone, size), flush=True)
    for photo_folder in photos:
        for case in photo_cases(photo_folder):
            print(measure(case, backbone, size), flush=True)


def measure(case: Case, backbone: str, size: int) -> str:
    early = replace(case.early, pictures=replace(case.early.pictures, groups=(), originals=()))
    settings = fit_settings("stack", backbone, size, len(early))
    shots = find_shots(build_model(settings, first_pairs(early)[1], CPU), early)
    without = cross_validate([settings], early, CPU)
    if not without:
        return f"{case.name} | {len(early)} | too few for folds"
    saved, expected = fitted(settings, early, shots)
    later = later_figures(saved, case.later, np.ones(len(case.later)))["accuracy"]
    low, high = expected.interval["all"] or (0, 100)
    figures = f"{without.expected.all:.1f} | {expected.all:.1f} ({low:.1f} to {high:.1f}) | {later:.1f}"
    return f"{case.name} | {len(early)} | {shots.pictures} | {figures}"


def photo_cases(folder: Path) -> Iterator[Case]:
    whole = load_table(TableConfig(data=str(folder)))
    pictures, _ = first_pairs(whole)
    first, second, later = picture_folds(pictures, 3, seed=1)
    yield Case(whole.name, *early_and_later(whole, first + second, later))
    commonest, *others = (pair for pair, _ in Counter(pictures.labels).most_common())
    other = next(pair for pair in others if pair[0] != commonest[0] and pair[1] != commonest[1])
    parts = ([row for row in rows if pictures.labels[row] in (commonest, other)] for rows in (first + second, later))
    yield Case(f"{whole.name}, two pairs", *early_and_later(whole, *parts))


def product_cases(folder: Path, products: int) -> Iterator[Case]:
    random, rows = np.random.default_rng(0), []
    for number in range(3 * products):
        picture, colour, kind = draw_product(random)
        shots = {f"single-{number}.png": picture}
        if number < products:
            crops = [trimmed(picture, random) for _ in range(CROPS)]
            shots = {f"shot-{number}-{at}.png": shot for at, shot in enumerate([picture, *crops])}
        for name, shot in shots.items():
            shot.save(folder / name)
            rows.append([name, colour, kind])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["path", "state", "object"], *rows])
    whole = load_table(TableConfig(data=str(folder)))

    def named(pattern: str) -> list[int]:
        return [row for row, path in enumerate(whole.pictures.paths) if path.match(pattern)]

    yield Case("products with crops", *early_and_later(whole, named("shot-*"), named("single-*")))
    yield Case("products without", *early_and_later(whole, named("single-*"), named("shot-*-0.png")))


def draw_product(random: np.random.Generator) -> tuple[Image.Image, str, str]:
    """A product with a print of its own, and its labels. Its hue and its outline often suggest a neighbouring name."""
    colour, kind = random.integers(COLOURS), random.integers(KINDS)
    hue = (colour + random.normal(0, 0.4)) / COLOURS % 1
    fill = f"hsv({360 * hue:.0f},{random.integers(50, 100)}%,{random.integers(50, 100)}%)"
    corners = 3 + round(kind + random.normal(0, 0.4)) % KINDS
    picture = Image.new("RGB", (4 * SIDE, 4 * SIDE), "white")
    draw = ImageDraw.Draw(picture)
    radius = random.uniform(1.4, 1.8) * SIDE
    draw.regular_polygon((2 * SIDE, 2 * SIDE, radius), corners, random.uniform(0, 360), fill=fill)
    for _ in range(3):
        ends = random.uniform(1.1, 2.9, 4) * SIDE
        draw.line(ends.tolist(), tuple(random.integers(256, size=3)), int(random.integers(6, 24)))
    return picture.resize((SIDE, SIDE)), f"colour {colour}", f"kind {kind}"


def trimmed(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    left, top, right, bottom = random.integers(MOST_TRIMMED + 1, size=4).tolist()
    return picture.crop((left, top, SIDE - right, SIDE - bottom))


def growth(pictures: tuple[int, ...] = (1_000, 10_000, 100_000), classes: tuple[int, ...] = (2, 200)) -> None:
    """Time the search in CPU seconds, on random vectors in classes. Each thing has two shots, at a cosine of 0.9."""
    for count_of_classes in classes:
        for count in pictures:
            torch.manual_seed(0)
            labels = torch.randint(count_of_classes, [count // 2])
            things = torch.randn(count_of_classes, WIDTH)[labels] + torch.randn(count // 2, WIDTH)
            vectors = F.normalize(torch.cat([things + 0.47 * torch.randn_like(things) for _ in range(2)]))
            start = time.process_time()
            sets = group_shots(vectors, labels.repeat(2)[:, None].numpy())
            seconds = time.process_time() - start
            right = sum(rows == [rows[0], rows[0] + count // 2] for rows in sets)
            result = f"{right / (count // 2):.1%} of the things are found, and {len(sets) - right} wrong ones"
            print(f"{count:,} pictures in {count_of_classes} classes: {seconds:.2f} s; {result}", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    tyro.extras.subcommand_cli_from_dict({"promise": promise, "growth": growth})
