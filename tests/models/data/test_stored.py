from dataclasses import replace

import pytest

from czsl_models.data.config import DataConfig
from czsl_models.data.splits.export import write_table
from czsl_models.data.stored import StoredSplit, load_as_stored
from czsl_models.upgrade import READINGS
from tests.models.data.helpers import HEADER, as_text, load, make_tree, picture_bytes, write, write_labels


def stored(dataset, folder):
    write_table(dataset, folder / "run/split.csv")
    write(folder / "run/run.json", b"")
    digests = [digest[:8] for split in dataset.splits.values() for digest in split.digests]
    return StoredSplit(folder / "run/split.csv", dataset.fingerprint, digests, READINGS[1])


@pytest.fixture
def twins(tmp_path, rows):
    """A run in which two names were not merged, and whose split would not be made today."""
    rows[0][1], rows[3][1], rows[4][1] = "dark red", "dark_red", "dark red"
    dataset = load(write_labels(tmp_path, [[*row, "1"] for row in rows], [*HEADER, "czsl_format"]))
    assert dataset.vocabulary.states == ("dark red", "dark_red", "old", "wet")
    write_labels(tmp_path, [row[:3] for row in rows], HEADER[:3])
    return stored(dataset, tmp_path)


def test_a_run_keeps_its_names_and_its_split(tmp_path, twins):
    for record in (twins, replace(twins, digests=[])):
        assert load_as_stored(DataConfig(data=str(tmp_path)), record).fingerprint == twins.fingerprint
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name} moved"))
    dataset = load_as_stored(DataConfig(data=str(moved)), replace(twins, table=moved / "run/split.csv"))
    assert (dataset.fingerprint, dataset.splits["train"].paths[0]) == (twins.fingerprint, moved / "images/0.ppm")


@pytest.mark.parametrize("change", ["label", "bytes", "added", "split"])
def test_a_change_by_the_user_is_still_noticed(tmp_path, rows, twins, change):
    if change == "label":
        rows[2][2] = "car"
        rows[3][1] = "wet"
    elif change == "bytes":
        write(tmp_path / rows[0][0], picture_bytes(99))
    elif change == "added":
        rows.append([write(tmp_path / "new.ppm", picture_bytes(99)).name, "old", "car", "val"])
    else:
        rows[0][3], rows[4][3] = "val", "train"
    assert load_as_stored(DataConfig(data=str(write_labels(tmp_path, rows))), twins).fingerprint != twins.fingerprint


def test_a_run_of_the_first_release_passes_over_what_that_did_not_read(tmp_path):
    record = stored(load(make_tree(tmp_path, "{} {}".format)), tmp_path)
    write(tmp_path / "red car/a.jpe", picture_bytes(99))
    write(tmp_path / "metadata.csv", as_text([["red car/0.ppm", "new", "van"]], HEADER[:3]).encode())
    assert load_as_stored(DataConfig(data=str(tmp_path)), record).fingerprint == record.fingerprint
