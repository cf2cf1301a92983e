"""Small taggers with every kind of column, made from generated pictures and without a run."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pictures
from czsl_models.data.label_table import Column, ColumnInfo, LabelTable
from czsl_models.saved.model import save_model
from czsl_models.tagging.shipping import cross_validate, ship
from tests.catalogue import write_rows
from tests.small import CPU

COLOUR = ColumnInfo(header="Colour", kind="one", names=("blue", "green", "red"))
SIZE = ColumnInfo(header="Size", kind="ordered", names=("small", "medium", "large"))
MARKS = ColumnInfo(header="Marks", kind="set", names=("hole", "scratch", "stain"), empty_is_none=True)
KINDS = {"label": (COLOUR,), "set": (MARKS,), "mixed": (COLOUR, SIZE, MARKS)}


def draw_table(folder, count, seed=0):
    """Pictures with a `COLOUR`, a `SIZE` and any `MARKS`. Each label has its own corner. A small thing has no marks."""
    random, paths, rows = np.random.default_rng(seed), [], []
    for number in range(count):
        colour, size = random.integers(3, size=2).tolist()
        has_mark = (random.random(3) < 0.4) & (size > 0)
        corners = np.full((2, 2, 3), 0.5)
        corners[0, 0], corners[0, 1], corners[1, 0] = np.eye(3)[2 - colour], size / 2, has_mark
        corners[1, 1] = 1 - corners[1, 0]
        pixels = 40 + 170 * (corners + random.normal(0, 0.1, corners.shape)).repeat(8, 0).repeat(8, 1)
        paths.append(folder / f"{seed}-{number}.png")
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1])
        rows.append(((colour,), (size,), tuple(np.flatnonzero(has_mark).tolist())))
    digests = tuple(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
    described = zip(KINDS["mixed"], zip(*rows, strict=True), strict=True)
    columns = tuple(Column(**vars(info), values=values) for info, values in described)
    return LabelTable("things", Pictures(tuple(paths), digests), columns)


def of_kind(table, kind):
    """The table with the columns of one of the `KINDS`. In `mixed`, no row says what marks a small thing has."""
    colours, sizes, marks = table.columns
    if kind == "mixed":
        labels = zip(sizes.values, marks.values, strict=True)
        marks = replace(marks, values=tuple(None if size == (0,) else names for size, names in labels))
    return replace(table, columns=tuple(column for column in (colours, sizes, marks) if column.info in KINDS[kind]))


def write_table(table, path):
    """As a user would have it. The empty set is an empty cell, and an unknown label is NA."""
    cells = [["NA" if names is None else column.text(names) for names in column.values] for column in table.columns]
    header = ["path", *(column.header for column in table.columns)]
    return write_rows(path, zip(table.pictures.paths, *cells, strict=True), header)


def save_tagger(table, backbone, folder):
    settings = Settings.parse({"model": {"name": "stack", "weights": "equal", "text": "none"}, "backbone": backbone})
    validation = cross_validate([settings], table, CPU, pair_folds=None)
    save_model(ship(settings, table, validation.rules, CPU), folder)
    return folder


@dataclass(frozen=True)
class Taggers:
    """What the fixture `taggers` gives. `taggers[kind]` is the folder of a saved model, made when it is first used."""

    folder: Path
    backbone: str
    early: LabelTable  # on which they are fitted
    later: LabelTable

    def __getitem__(self, kind):
        folder = self.folder / kind
        return folder if folder.exists() else save_tagger(of_kind(self.early, kind), self.backbone, folder)
