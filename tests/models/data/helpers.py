"""Small data sets, benchmark folders and archives for the tests."""

import io
import os
import zipfile
from itertools import product
from pathlib import Path

import pytest
from PIL import Image

from czsl_models.data.benchmarks.layout import METADATA, PAIR_FOLDER
from czsl_models.data.config import DataConfig, TableConfig
from czsl_models.data.load import examine, load_dataset, load_table, write_new_split

HEADER = ["path", "state", "object", "split"]
PAIRS = {
    "train": [("red", "car"), ("old", "café"), ("wet", "dog"), ("red", "dog")],
    "val": [("red", "car"), ("old", "car")],
    "test": [("wet", "dog"), ("wet", "café")],
}
GRID = list(product(["red", "old", "wet"], ["car", "cup", "dog"]))


def load(data, **options):
    return load_dataset(DataConfig(data=str(data), **options))


def table_of(data, like=(), **options):
    return load_table(TableConfig(data=str(data), **options), like)


def split_anew(config, table, keep=None):
    return write_new_split(config.table_config(), config, table, keep)


def names_of(column):
    """Each picture's names, or None."""
    return [None if values is None else [column.names[value] for value in values] for values in column.values]


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a folder")
    return Path(os.environ[variable])


def picture_bytes(number):
    """A tiny picture that differs for each number."""
    return b"P6 1 1 255\n" + number.to_bytes(3)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def make_rows(folder):
    """Write one picture for each pair of each split, and return their rows."""
    rows = [[state, obj, split] for split, pairs in PAIRS.items() for state, obj in pairs]
    for number, row in enumerate(rows):
        row.insert(0, f"images/{number}.ppm")
        write(folder / row[0], picture_bytes(number))
    return rows


def as_text(rows, header=HEADER, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in [header, *rows])


def write_labels(folder, rows, header=HEADER):
    return write(folder / "labels.csv", as_text(rows, header).encode())


def make_tree(root, name_of, pairs=GRID):
    for number, ((state, obj), copy) in enumerate(product(pairs, range(4))):
        write(root / name_of(state, obj) / f"{copy}.ppm", picture_bytes(number))
    return root


def benchmark_files(pairs=PAIRS, extra=(), place="images/{state}_{obj}/{file}"):
    """A benchmark's files by name, with one picture for each pair of each split."""
    files, records = {}, []
    for split, listed in pairs.items():
        files[f"{PAIR_FOLDER}/{split}_pairs.txt"] = "\n".join(map(" ".join, listed)).encode()
        for state, obj in listed:
            file = f"{split}%20a+b,c.jpg"
            files[place.format(state=state, obj=obj, file=file)] = picture_bytes(len(records))
            names = {"image": f"{state}_{obj}/{file}", "_image": f"{obj}/{state}/Maker/{file}"}
            records.append(names | {"attr": state, "obj": obj, "set": split})
    return files | {METADATA: t7([*records, *extra])}


def t7(value):
    import torch

    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def write_all(root, files):
    for name, content in files.items():
        write(root / name, content)
    return root


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encoded(picture: Image.Image, form, **options):
    buffer = io.BytesIO()
    picture.save(buffer, form, **options)
    return buffer.getvalue()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def examined(data, **options):
    return examine(DataConfig(data=str(data), **options))


def cases(notes, words):
    """The cases under the headings that hold these words."""
    return [case for heading, listed in notes.cases.items() if words in heading for case in listed]
