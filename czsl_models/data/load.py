"""From a source to a checked data set: read, check every picture, split if need be, check the split."""

import csv
from pathlib import Path

from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import SPLITS, Dataset, Split, Vocabulary
from czsl_models.data.demo import read_demo
from czsl_models.data.images import check_picture
from czsl_models.data.listing import Listing, Row
from czsl_models.data.parallel import parallel_map


def load_dataset(config: DataConfig) -> Dataset:
    if config.data == "demo":
        listing = read_demo()
    else:
        table = Path(config.data).resolve()
        table = table / "labels.csv" if table.is_dir() else table
        with table.open(encoding="utf-8-sig", newline="") as file:
            cells = list(csv.DictReader(file))
        listing = Listing(
            table.parent.name, [Row("", table.parent / c["path"], c["state"], c["object"], c["split"]) for c in cells]
        )
    digests = parallel_map(check_picture, [row.path for row in listing.rows], "Checking pictures")
    rows = [row._replace(digest=digest) for row, digest in zip(listing.rows, digests, strict=True)]
    states, objects = sorted({row.state for row in rows}), sorted({row.object for row in rows})
    splits = {}
    for name in SPLITS:
        own = [row for row in rows if row.split == name]
        labels = tuple((states.index(row.state), objects.index(row.object)) for row in own)
        splits[name] = Split(
            tuple(r.path for r in own), tuple(r.digest for r in own), labels, tuple(sorted(set(labels)))
        )
    vocabulary = Vocabulary(tuple(states), tuple(objects), splits["train"].pairs)
    return Dataset(listing.name, vocabulary, splits, listing.kind == "synthetic")
