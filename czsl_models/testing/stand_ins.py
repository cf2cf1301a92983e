"""A small backbone and a small data set, which need no download."""

import csv
import json
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

from czsl_models.data.listing import NamedPair

SIDE = 16
CLIP_CONFIG = {
    "embed_dim": 24,
    "quick_gelu": True,
    "vision_cfg": {"image_size": SIDE, "patch_size": 8, "layers": 2, "width": 48, "head_width": 16},
    "text_cfg": {"context_length": 16, "layers": 2, "width": 32, "heads": 2},
}
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "yellow": (200, 200, 30)}
_ROWS, _COLUMNS = np.indices((SIDE, SIDE)) // 2 % 2
PATTERNS = {"stripes": _ROWS, "bars": _COLUMNS, "dots": _ROWS * _COLUMNS, "checks": _ROWS ^ _COLUMNS}
PICTURES = {"train": 6, "val": 5, "test": 5}  # of each pair


def save_clip(folder: Path, seed: int = 0, config: Mapping[str, Any] = CLIP_CONFIG) -> str:
    """Save a small CLIP with open_clip's architecture and random weights. Return its name as a backbone."""
    folder.mkdir(exist_ok=True)
    torch.manual_seed(seed)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{folder}"


def save_pictures(folder: Path, names: int, unseen: Mapping[str, Sequence[NamedPair]], easy: bool = False) -> Path:
    """Save pictures of `names` colours in as many patterns, with a `labels.csv`. `unseen` lists held-out pairs.

    In `easy` pictures a grey pattern is added to the colour, so that even a random backbone keeps the two apart.
    """
    random = np.random.default_rng(0)
    grid = list(product(list(COLOURS)[:names], list(PATTERNS)[:names]))
    held_out = {pair for pairs in unseen.values() for pair in pairs}
    rows = [("path", "state", "object", "split")]
    for split, count in PICTURES.items():
        pairs = [pair for pair in grid if pair not in held_out or pair in unseen.get(split, ())]
        for colour, pattern in pairs * count:
            name = f"{len(rows)}.png"
            _draw(colour, pattern, easy, random).save(folder / name)
            rows.append((name, colour, pattern, split))
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


def _draw(colour: str, pattern: str, easy: bool, random: np.random.Generator) -> Image.Image:
    mask = PATTERNS[pattern][..., None]
    rgb = np.array(COLOURS[colour])
    pixels = 100 * mask + rgb / 2 if easy else mask * rgb
    noise = random.normal(30, 20 if easy else 60, (SIDE, SIDE, 3))
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
