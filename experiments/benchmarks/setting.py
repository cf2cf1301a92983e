"""What the benchmarks work on: the real pair lists, and random weights and pictures, as slow as real ones."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

from czsl_models.core.encoding import PICTURES, Encoding
from czsl_models.core.settings import Settings
from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.cache import cache_folder
from czsl_models.data.dataset import SPLITS, Pair, Split, SplitName, Vocabulary
from czsl_models.data.images import Resize
from czsl_models.errors import InputError
from czsl_models.io.checksums import digest
from czsl_models.io.files import atomic

SMALL, LARGE = "ViT-B-32-quickgelu", "ViT-L-14-quickgelu"
SIZES = {
    "ut-zappos": (16, 12, 83),
    "mit-states": (115, 245, 1262),
    "cgqa": (413, 674, 5592),
}  # states, objects, seen pairs


@dataclass(frozen=True)
class Setting:
    splits: Path | None
    backbone: str | None
    repeats: int
    scale: float
    device: torch.device

    @property
    def architecture(self) -> str:
        return LARGE if self.device.type == "cuda" else SMALL

    def settings(self, model: str, default: str | None = None) -> Settings:
        """The model's defaults. `default` is a backbone on the hub, or an architecture to fill with random weights."""
        name = default or self.architecture
        backbone = self.backbone or (name if name.startswith("hf-hub:") else _random_clip(name))
        settings = Settings.parse({"model": {"name": model}, "backbone": backbone})
        return settings.replace(settings.model.defaults)

    def pictures(self, count: int) -> int:
        return max(round(count * self.scale), 4)

    def pairs(self, name: str) -> tuple[Vocabulary, dict[SplitName, list[Pair]]]:
        folder = self.splits / name if self.splits else BENCHMARKS[name].root / "compositional-split-natural"
        try:
            texts = {split: (folder / f"{split}_pairs.txt").read_text().split() for split in SPLITS}
        except OSError as error:
            raise InputError(f"cannot read {error.filename}. Run `czsl data get {name}`, or give --splits.") from None
        states, objects = (sorted({word for words in texts.values() for word in words[side::2]}) for side in (0, 1))
        pairs = {
            split: sorted(zip(map(states.index, words[::2]), map(objects.index, words[1::2]), strict=True))
            for split, words in texts.items()
        }
        return Vocabulary(tuple(states), tuple(objects), tuple(pairs["train"])), pairs


def vocabulary_of_size(states: int, objects: int, seen: int) -> Vocabulary:
    """With random pairs, for a machine that has no pair lists."""
    names = Vocabulary(tuple(f"state {n}" for n in range(states)), tuple(f"object {n}" for n in range(objects)), ())
    grid = names.grid()
    return replace(names, seen=tuple(sorted(grid[n] for n in np.random.default_rng(0).permutation(len(grid))[:seen])))


def draw_labels(pairs: list[Pair], count: int) -> tuple[Pair, ...]:
    return tuple(pairs[n] for n in np.random.default_rng(0).integers(len(pairs), size=count))


def noise_split(pairs: list[Pair], count: int, resize: Resize | None) -> Split:
    """A split with no files. Given a size, its pictures are put in the cache as if they had been decoded."""
    digests = tuple(f"noise {number}" for number in range(count))
    split = Split((Path(),) * count, digests, draw_labels(pairs, count), tuple(pairs))
    if resize:
        table, shape = Encoding(resize, (), "float32", "").table(PICTURES), (resize.size, resize.size, 3)
        random = np.random.default_rng(0)
        table.computed(digests, lambda keys: random.integers(256, size=(len(keys), *shape), dtype=np.uint8), "Noise")
    return split


def noise_files(pairs: list[Pair], count: int, size: int, folder: Path) -> Split:
    """A split whose pictures are files, for a model that stores what its backbone makes of them."""
    paths = tuple(folder / f"{number}.png" for number in range(count))
    random = np.random.default_rng(0)
    for path in paths:
        Image.fromarray(random.integers(256, size=(size, size, 3), dtype=np.uint8)).save(path)
    digests = tuple(digest(path.read_bytes()) for path in paths)
    return Split(paths, digests, draw_labels(pairs, count), tuple(pairs))


def _random_clip(architecture: str) -> str:
    with cache_folder("random-weights") as cache:
        if not (cache / architecture).exists():
            config = open_clip.get_model_config(architecture)
            with atomic(cache / architecture) as folder:
                folder.mkdir()
                clip = open_clip.CLIP(**config, init_logit_scale=math.log(100))  # as in a trained CLIP
                save_file(clip.state_dict(), folder / "open_clip_model.safetensors")
                (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{cache / architecture}"
