"""How the time to check and split a data set grows with its size, and what it costs to find pictures by id."""

import math
import os
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import tyro
from joblib import cpu_count
from PIL import Image

from czsl_models.data.config import DataConfig
from czsl_models.data.findings import Findings
from czsl_models.data.load import load_dataset
from czsl_models.data.readers.sources import read_source

NAMES = 20  # states, and objects


def main(small: int = 5_000, large: int = 50_000, side: int = 224, by_rule: int = 200_000) -> None:
    """Time the check of two sets of distinct JPEG files.

    Args:
        small: Pictures in the first set.
        large: Pictures in the second set.
        side: Width and height of a picture.
        by_rule: Pictures in a third set, which is listed by path and then by bare id.
    """
    times = []
    for count in (small, large):
        with TemporaryDirectory() as folder:
            write_pictures(Path(folder), count, side)
            seconds, cores = measure(folder)
        times.append(seconds)
        print(f"{count:,} pictures: {seconds:.1f} s, {cores:.2f} of {cpu_count()} cores busy")
    print(f"{large / small:.1f} times the pictures took {times[1] / times[0]:.1f} times as long")
    compare_rule(by_rule, side)


def compare_rule(count: int, side: int) -> None:
    """Compares only the CPU time to read the table, since the noise in checking the pictures would hide the change."""
    with TemporaryDirectory() as folder:
        write_pictures(Path(folder), count, side)
        whole, by_path = math.prod(measure(folder)), reading_seconds(folder)
        table = Path(folder, "labels.csv")
        table.write_text(table.read_text().replace("images/", "").replace(".jpg", ""))
        by_id = reading_seconds(folder)
    print(f"{count:,} pictures: {whole:.1f} s of CPU in all; the table {by_path:.1f} s by path, {by_id:.1f} s by id")
    print(f"The rule adds {(by_id - by_path) / whole:.0%}")


def reading_seconds(folder: str) -> float:
    start = cpu_seconds()
    read_source(DataConfig(data=folder).table_config(), Findings())
    return cpu_seconds() - start


def write_pictures(folder: Path, count: int, side: int) -> None:
    """JPEG files of enlarged noise, and a table with no split."""
    random, lines = np.random.default_rng(0), ["path,state,object"]
    (folder / "images").mkdir()
    for number in range(count):
        noise = Image.fromarray(random.integers(0, 256, (side // 8, side // 8, 3), dtype=np.uint8))
        noise.resize((side, side), Image.Resampling.BICUBIC).save(folder / f"images/{number}.jpg", quality=85)
        lines.append(f"images/{number}.jpg,state {number % NAMES},object {number // NAMES % NAMES}")
    (folder / "labels.csv").write_text("\n".join(lines))


def measure(folder: str) -> tuple[float, float]:
    """The seconds taken, with the workers' start, and the mean number of busy cores."""
    start, cpu_start = time.perf_counter(), cpu_seconds()
    with TemporaryDirectory() as cache, patch.dict(os.environ, CZSL_CACHE=cache):  # which remembers no earlier check
        load_dataset(DataConfig(data=folder))
    seconds = time.perf_counter() - start
    return seconds, (cpu_seconds() - cpu_start) / seconds


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


if __name__ == "__main__":
    tyro.cli(main)
