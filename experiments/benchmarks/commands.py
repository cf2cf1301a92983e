"""Running a czsl command in a new process, on a tiny data set."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

CHECKOUT = Path(__file__).parents[2]
SMALL_BACKBONE = "resnet18.a1_in1k"


def run_czsl(*arguments: object) -> None:
    """It runs in the checkout, where it can import the benchmarks' models."""
    command = [sys.executable, "experiments/cli.py", *map(str, arguments)]
    subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.DEVNULL)


def output_flags(folder: Path) -> list[object]:
    """The flags that put a run and a new MLflow store in `folder`."""
    return ["--out", folder / "run", "--tracking-uri", f"sqlite:///{folder / 'mlflow.db'}"]


def write_six_pictures(folder: Path) -> Path:
    folder.mkdir()
    train_pairs = [("a", "x", "train"), ("b", "y", "train")]
    rows = [*train_pairs, *product("a", "xy", ["val"]), *product("b", "xy", ["test"])]
    for number in range(len(rows)):
        noise = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(noise).save(folder / f"{number}.png")
    lines = (",".join([f"{number}.png", *row]) for number, row in enumerate(rows))
    (folder / "labels.csv").write_text("\n".join(["path,state,object,split", *lines]))
    return folder
