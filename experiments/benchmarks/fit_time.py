"""The time of a whole `czsl fit` on a generated catalogue, beside that of its one pass over the pictures.

python -m experiments.benchmarks.fit_time
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tyro
from PIL import Image, ImageDraw

from czsl_models.core.devices import best_device
from czsl_models.core.model import build_model
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.config import TableConfig
from czsl_models.data.load import load_table
from czsl_models.tagging.training import first_pairs
from experiments.benchmarks.commands import run_czsl
from experiments.benchmarks.long_tail import fit_settings

STATES, OBJECTS, SIDE = 40, 90, 224


def write_catalogue(folder: Path, count: int) -> Path:
    """Coloured outlines on white, with a long tail. A larger catalogue begins with the pictures of a smaller one."""
    random = np.random.default_rng(0)
    colours, outlines = random.integers(230, size=(STATES, 3)), random.uniform(20, SIDE - 20, (OBJECTS, 7, 2))
    lines = ["path,colour,product"]
    for number in range(count):
        state, obj = (number if number < names else _by_zipf(random, names) for names in (STATES, OBJECTS))
        picture, colour = Image.new("RGB", (SIDE, SIDE), "white"), colours[state] + random.integers(25, size=3)
        corners = outlines[obj] + random.normal(0, 14, (7, 2))
        ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), tuple(colour.tolist()))
        picture.save(folder / f"{number}.jpg")
        lines.append(f"{number}.jpg,colour {state},product {obj}")
    (table := folder / f"first-{count}.csv").write_text("\n".join(lines))
    return table


def _by_zipf(random: np.random.Generator, names: int) -> int:
    shares = 1 / np.arange(1, names + 1)
    return int(random.choice(names, p=shares / shares.sum()))


def _seconds(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def main(pictures: int = 1000, backbone: str = SIGLIP, size: int = 224) -> None:
    """Each fit is a new process. The first has an empty cache and a new MLflow store; the weights are at hand."""
    with TemporaryDirectory() as name:
        folder, columns = Path(name), {"state_column": "colour", "object_column": "product"}
        first, more = (write_catalogue(folder, count) for count in (pictures, pictures * 105 // 100))
        os.environ["CZSL_CACHE"] = str(folder / "cache of the pass")
        table, vocabulary = first_pairs(load_table(TableConfig.parse({"data": str(first), **columns})))
        model = build_model(fit_settings("stack", backbone, size, pictures), vocabulary, best_device())
        one_pass = _seconds(lambda: model.inputs(table))
        os.environ["CZSL_CACHE"] = str(folder / "cache")
        flags = [
            "--state-column",
            "colour",
            "--object-column",
            "product",
            "--backbone",
            backbone,
            "--pictures.size",
            size,
        ]
        whole = _seconds(lambda: run_czsl("fit", first, *flags, "--out", folder / "first"))
        again = _seconds(lambda: run_czsl("fit", more, *flags, "--out", folder / "again"))
    print(
        f"one pass {one_pass:.1f} s; a whole fit {whole:.1f} s, or {whole / one_pass:.2f} passes; 5% more {again:.1f} s"
    )


if __name__ == "__main__":
    tyro.cli(main)
