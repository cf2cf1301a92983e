"""The store of features, and prediction at scale. Each benchmark has an empty cache of its own."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import tyro

from czsl_models.core.devices import CPU
from czsl_models.core.encoding import FEATURES, Encoder
from czsl_models.core.model import Model, build_model, encoder_of
from czsl_models.core.model_config import SIGLIP
from czsl_models.core.settings import Settings
from czsl_models.data import store
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.data.load import load_pictures
from czsl_models.data.splits.folds import subset
from czsl_models.io.checksums import digest
from czsl_models.saved.model import SavedModel, save_model
from czsl_models.testing.stand_ins import save_clip
from czsl_models.training.batches import Batches
from czsl_models.training.update import Updater
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.environment import environment, library_environment
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.on_ray.messages import pickle_for_workers
from czsl_platform.execution.on_ray.ray_data import map_on_workers
from experiments.benchmarks.check_data import write_pictures
from experiments.benchmarks.commands import CHECKOUT
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.setting import noise_split

PAIRS = tuple(product(range(5), range(5)))
VOCABULARY = Vocabulary(tuple("abcde"), tuple("vwxyz"), PAIRS)
PEAK_OF_COMMAND = """
import re, sys, czsl_platform
assert czsl_platform.main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def growth(data: str, backbone: str = "resnet18.a1_in1k") -> None:
    """Encode all but 5% of a data set's pictures, and then the whole."""
    with _scratch():
        whole, model, sizes = load_pictures(DataConfig(data=data)).splits["train"], _model("gda", backbone), []
        for split in (subset(whole, list(range(round(len(whole) / 1.05)))), whole):
            due = sum(len(shard.keys) for shard in encoder_of(model).encoding.lacking([(split, FEATURES)]))
            start = time.perf_counter()
            model.inputs(split)
            sizes.append(sum(size for (name, _), size in store.usage().items() if name))  # but for the files' checks
            print(f"{len(split):,} pictures: {due:,} encoded in {time.perf_counter() - start:.1f} s")
        print(f"The cache has grown by {sizes[1] / sizes[0] - 1:.1%}")


def workers(shards: int = 12, rows: int = 16, backbone: str = SIGLIP, size: int = 144) -> None:
    """Encode on one and on two workers of one core. The clock starts when each could have finished two shards."""
    with _scratch() as folder, connect(None):
        split = _jpegs(folder, (shards + 4) * rows, 224)
        encoding, speeds = encoder_of(_model("gda", backbone, size)).encoding, []
        parts = [subset(split, list(range(start, start + rows))) for start in range(0, len(split), rows)]
        due = [shard for part in parts for shard in encoding.lacking([(part, FEATURES)])]

        def make(device: torch.device) -> Encoder:
            return encoder_of(_model("gda", backbone, size))

        for count in (1, 2):
            results = map_on_workers(pickle_for_workers(make, []), due, Placement(1, 1, 0, count))
            ends = [time.perf_counter() for _ in results][2 * count - 1 :]
            speeds.append(rows * (len(ends) - 1) / (ends[-1] - ends[0]))
            print(f"{count} x 1 CPU: {speeds[-1]:.2f} pictures a second")
        print(f"Two workers are {speeds[1] / speeds[0]:.2f} times as fast")


def scale(small: int = 20_000, large: int = 200_000) -> None:
    """On the tiny backbone: fill the store, open it again, and run `czsl predict --out` in a new process."""
    for count in (small, large):
        with _scratch() as folder:
            split, model = _jpegs(folder, count, 32), _model("gda", save_clip(folder / "clip"))
            filling = _seconds(model, split)
            with environment({"CZSL_CACHE": str((folder / "cache").rename(folder / "moved"))}):  # so it is read anew
                opening = _seconds(model, split)
            save_model(SavedModel(model, {"closed": 0, "open": 0}, default_world="open"), folder / "model")
            start = time.perf_counter()
            peak = peak_bytes("predict", folder / "model", folder / "labels.csv", "--out", folder / "labels.parquet")
            print(
                f"{count:,} pictures: encoding {filling:.1f} s, opening {opening:.2f} s, "
                f"predict {time.perf_counter() - start:.1f} s and {peak / 1e9:.3f} GB"
            )


def epoch(pictures: int = 20_000, repeats: int = 3) -> None:
    """An epoch of EVA on the tiny backbone, whose steps are so short that reading its pictures counts most."""
    with _scratch() as folder:
        model = _model("eva", save_clip(folder / "clip")).train()
        stored = Batches(model, noise_split(list(PAIRS), pictures, model.resize))
        np.save(folder / "array.npy", np.asarray(stored._inputs))
        mapped = copy(stored)
        mapped._inputs = np.load(folder / "array.npy", mmap_mode="r")

        def train(batches: Batches) -> None:
            updater = Updater(model, steps=pictures)
            for number, (_, passes) in enumerate(batches.updates(1)):
                updater.step(number, passes)

        timings = race({"store": partial(train, stored), "one array": partial(train, mapped)}, repeats, CPU)
        print(
            BenchmarkResult.ratio(f"an epoch on {pictures:,} pictures", timings, "store", "one array", "at most 1.05")
        )


def peak_bytes(*arguments: object) -> int:
    """Of a czsl command in a new process. It needs Linux."""
    command = [sys.executable, "-c", PEAK_OF_COMMAND, *map(str, arguments)]
    return 1024 * int(subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True).stdout)


@contextmanager
def _scratch() -> Iterator[Path]:
    with TemporaryDirectory() as folder, environment({"CZSL_CACHE": f"{folder}/cache"}):
        yield Path(folder)


def _model(name: str, backbone: str, size: int | None = None) -> Model[Any]:
    settings = Settings.parse({"model": {"name": name}, "backbone": backbone, "pictures": {"size": size}})
    return build_model(settings, VOCABULARY, CPU)


def _jpegs(folder: Path, count: int, side: int) -> Split:
    write_pictures(folder, count, side)
    paths = tuple(folder / f"images/{number}.jpg" for number in range(count))
    return replace(
        noise_split(list(PAIRS), count, None), paths=paths, digests=tuple(digest(path.read_bytes()) for path in paths)
    )


def _seconds(model: Model[Any], split: Split) -> float:
    start = time.perf_counter()
    model.inputs(split)
    return time.perf_counter() - start


if __name__ == "__main__":
    with library_environment():
        tyro.extras.subcommand_cli_from_dict({"growth": growth, "workers": workers, "scale": scale, "epoch": epoch})
