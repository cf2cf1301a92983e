"""The demo data set: pictures rendered from a fixed seed, kept in the cache as ordinary files."""

import hashlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from czsl_models.data.cache import cache_folder
from czsl_models.data.dataset import SplitName
from czsl_models.data.demo import render
from czsl_models.data.listing import Listing, Row
from czsl_models.io.files import atomic
from czsl_models.io.progress import progress

SEED = 0

# Pictures of a pair in each split, by the pair's role.
PICTURES: dict[str, dict[SplitName, int]] = {
    "S": {"train": 16, "val": 4, "test": 4},
    "v": {"val": 11},
    "t": {"test": 11},
}
# A row a state, a column a shape: (S)een, or unseen in (v)alidation or (t)est.
ROLES = (
    "SSvStv",
    "tSStSv",
    "vtSSvS",
    "StvSSt",
    "tSvtSS",
    "SvSvtS",
)


def read_demo() -> Listing:
    """List the demo's pictures, rendering those that are not in the cache."""
    edition = hashlib.sha256(Path(__file__).read_bytes() + Path(render.__file__).read_bytes()).hexdigest()[:12]
    with cache_folder("demo", edition) as folder:
        rows = list(_rows(folder))
        missing = {number: row for number, row in enumerate(rows) if not row.path.exists()}
        with progress("Rendering the demo", len(missing)) as advance:
            for number, row in missing.items():
                with atomic(row.path) as spare:
                    render.render(*row.pair, np.random.default_rng([SEED, number])).save(spare, "PNG")
                advance(1)
    return Listing("demo", rows, "synthetic")


def _rows(folder: Path) -> Iterator[Row]:
    for (state, shape), role in zip(product(render.STATES, render.SHAPES), "".join(ROLES), strict=True):
        for split, count in PICTURES[role].items():
            for number in range(count):
                yield Row("", folder / f"{state}-{shape}-{split}-{number:02}.png", (state, shape), split)
