import json
import shutil

import pytest

from czsl_models.errors import InputError
from tests.models.data.helpers import GRID, PAIRS, as_text, cases, examined, load, make_tree, picture_bytes, write

HUGGING_FACE = ["file_name", "state", "object"]


def move_into_splits(folder, rows):
    """The rows of each split, whose pictures now lie in its folder."""
    for path, *_, split in rows:
        (folder / split).mkdir(exist_ok=True)
        shutil.move(folder / path, folder / split)
    return {name: [[row[0].removeprefix("images/"), *row[1:3]] for row in rows if row[3] == name] for name in PAIRS}


@pytest.mark.parametrize("name", ["{}.csv", "annotations/{}_labels.csv"])
def test_a_table_for_each_split_gives_the_splits(tmp_path, rows, clean, name):
    for split in PAIRS:
        write(tmp_path / name.format(split), as_text([r[:3] for r in rows if r[3] == split], HUGGING_FACE).encode())
    assert load(tmp_path).fingerprint == clean
    write(tmp_path / name.format("val"), as_text([["images/4.ppm", "", "car"]], HUGGING_FACE).encode())
    with pytest.raises(InputError, match=r"val(_labels)?\.csv, line 2: the state is empty"):
        load(tmp_path)


def test_a_splits_table_does_not_take_the_pictures_of_another_split(tmp_path, rows, clean):
    for split, listed in move_into_splits(tmp_path, rows).items():
        for number, row in enumerate(listed):  # each folder counts from 0
            row[0] = (tmp_path / split / row[0]).rename(tmp_path / split / f"p{number}.ppm").name
        write(tmp_path / f"{split}.csv", as_text(listed, HUGGING_FACE).encode())
    assert load(tmp_path).fingerprint == clean


def test_metadata_may_lie_in_each_split(tmp_path, rows, clean):
    for split, listed in move_into_splits(tmp_path, rows).items():
        lines = (json.dumps(dict(zip(HUGGING_FACE, row, strict=True))) for row in listed)
        write(tmp_path / split / "metadata.jsonl", "\n".join(lines).encode())
    assert load(tmp_path).fingerprint == clean


def test_metadata_at_the_top_takes_its_splits_from_the_folders(tmp_path, rows, clean):
    moved = move_into_splits(tmp_path, rows)
    listed = [[f"{split}/{path}", *pair] for split in moved for path, *pair in moved[split]]
    write(tmp_path / "metadata.csv", as_text(listed, HUGGING_FACE).encode())
    assert load(tmp_path).fingerprint == clean


def test_metadata_wins_over_the_folders_names(tmp_path):
    make_tree(tmp_path, "{}_{}".format)
    listed = [[f"{state}_{obj}/{n}.ppm", f"very {state}", obj] for state, obj in GRID for n in range(4)]
    write(tmp_path / "metadata.csv", as_text(listed, HUGGING_FACE).encode())
    assert load(tmp_path).vocabulary.states == ("very old", "very red", "very wet")


@pytest.mark.parametrize("name", ["metadata.csv", "styles.csv", "annotations.xml"])
def test_a_table_that_gives_no_labels_is_named(tmp_path, name):
    write(tmp_path / name, b"file_name,caption\na.png,a car\n")
    write(tmp_path / "images/a.png", b"")
    with pytest.raises(InputError, match=name):
        load(tmp_path)
    shutil.rmtree(tmp_path / "images")
    found = examined(make_tree(tmp_path, "{} {}".format))
    assert found.accept().vocabulary.states == ("old", "red", "wet")
    assert cases(found.findings.warnings, "not read") == [name]


@pytest.mark.parametrize("content", [b"", b"name\n\x81\x8d\n"])
def test_folders_are_read_beside_metadata_that_is_empty_or_not_text(tmp_path, content):
    write(tmp_path / "metadata.csv", content)
    found = examined(make_tree(tmp_path, "{} {}".format))
    assert found.accept().vocabulary.states == ("old", "red", "wet")
    assert "metadata.csv" in "".join(found.findings.warnings.paragraphs())


def test_tables_beside_the_one_that_is_read_are_named(tmp_path, rows):
    for name in ("labels.csv", "metadata.csv", "old/labels.xlsx", "~$labels.xlsx"):
        write(tmp_path / name, as_text(rows).encode())
    assert cases(examined(tmp_path).findings.warnings, "not read") == ["metadata.csv", "old/labels.xlsx"]


def test_a_split_with_no_table_is_named(tmp_path, rows):
    write(tmp_path / "train/metadata.csv", as_text(move_into_splits(tmp_path, rows)["train"], HUGGING_FACE).encode())
    warnings = examined(tmp_path).findings.warnings
    assert cases(warnings, "only one split") == ["train/metadata.csv"]
    assert cases(warnings, "have no table") == [str(tmp_path / "test"), str(tmp_path / "val")]


@pytest.mark.parametrize("unlabelled", ["image\n0.ppm\n", "image,state,object\n0.ppm,,\n"])
def test_a_test_table_with_no_labels_is_left_out_and_named(tmp_path, unlabelled):
    listed = [[f"{n}.ppm", *pair] for n, pair in enumerate(GRID * 4)]
    for number, (name, *_) in enumerate(listed):  # each folder counts from 0
        write(tmp_path / "train_images" / name, picture_bytes(number))
        write(tmp_path / "test_images" / name, picture_bytes(100 + number))
    write(tmp_path / "train.csv", as_text(listed, HUGGING_FACE).encode())
    write(tmp_path / "test.csv", unlabelled.encode())
    found = examined(tmp_path)
    paths = [path for split in found.accept().splits.values() for path in split.paths]
    assert [path.parent.name for path in paths] == ["train_images"] * 36
    assert cases(found.findings.warnings, "have no labels") == ["test.csv"]
    write(tmp_path / "test.csv", b"image,colour,thing\n0.ppm,red,car\n")
    with pytest.raises(InputError, match=r"test.csv: the header is 'image', 'colour', 'thing'"):
        load(tmp_path)


def test_folders_of_pairs_win_over_a_table_beside_them_that_has_one_label(tmp_path):
    write(tmp_path / "metadata.csv", b"file_name,label\nred car/0.ppm,red car\n")
    assert len(load(make_tree(tmp_path, "{} {}".format)).vocabulary.states) == 3
