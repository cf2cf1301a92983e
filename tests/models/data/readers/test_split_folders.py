import pytest

from czsl_models.data.config import TableConfig
from czsl_models.data.findings import Findings
from czsl_models.data.readers.sources import read_source
from czsl_models.errors import InputError
from tests.models.data.helpers import HEADER, cases, examined, load, picture_bytes, write, write_labels


def moved(folder, rows, form):
    """The rows with no split, whose pictures now lie in the folders that `form` names."""
    listed = []
    for path, state, obj, split in rows:
        new = f"{form.format(split=split, object=obj)}/{path.removeprefix('images/')}"
        write(folder / new, (folder / path).read_bytes())
        (folder / path).unlink()
        listed.append([new, state, obj])
    return listed


def splits(data):
    return [row.split for row in read_source(TableConfig(data=str(data)), Findings()).rows]


@pytest.mark.parametrize(
    "form",
    ["{split}", "a/b/images/{split}", "{object}/{split}", "{split}_images", "{split}2017/x", "seg_{split}/seg_{split}"],
)
def test_a_table_keeps_the_split_of_its_pictures_folders(tmp_path, rows, clean, form):
    table = write_labels(tmp_path, moved(tmp_path, rows, form), HEADER[:3])
    assert load(tmp_path).fingerprint == load(table.rename(tmp_path / "export.csv")).fingerprint == clean


@pytest.mark.parametrize("written", ["../{path}", "{root}/{path}", "{name}"])
def test_it_does_so_however_the_paths_are_written(tmp_path, rows, clean, written):
    listed = moved(tmp_path, rows, "images/{split}")
    for row in listed:
        row[0] = written.format(path=row[0], root=tmp_path, name=row[0].rpartition("/")[2])
    assert load(write_labels(tmp_path / "tables", listed, HEADER[:3])).fingerprint == clean


def test_a_split_column_wins_over_the_folders(tmp_path, rows, clean):
    listed = moved(tmp_path, [[*row[:3], ("train", "test")[at % 2]] for at, row in enumerate(rows)], "{split}")
    assert (
        load(write_labels(tmp_path, [[*new, row[3]] for new, row in zip(listed, rows, strict=True)])).fingerprint
        == clean
    )


def test_train_and_test_alone_are_not_split_anew(tmp_path, rows):
    kept = [row for row in rows if row[3] != "val"]
    table = write_labels(tmp_path, moved(tmp_path, kept, "{split}"), HEADER[:3])
    assert splits(table) == [row[3] for row in kept]
    with pytest.raises(InputError, match="val has no pictures"):
        load(table)


def test_a_picture_outside_the_splits_folders_is_refused_or_skipped(tmp_path, rows, clean):
    listed = [*moved(tmp_path, rows, "{split}"), ["extra/9.ppm", "red", "car"]]
    table = write_labels(tmp_path, listed, HEADER[:3])
    assert load(table, skip_bad_pictures=True).fingerprint == clean
    write(tmp_path / "extra/9.ppm", picture_bytes(9))
    with pytest.raises(InputError, match=r"(?s)line 10: .*extra/9.ppm.*no split's folder"):
        load(table)
    assert load(table, skip_bad_rows=True).fingerprint == clean


def test_a_folder_named_after_a_label_or_above_all_pictures_is_no_split(tmp_path, rows):
    for row in rows:
        row[2] = {"car": "train", "dog": "test"}.get(row[2], row[2])
    assert set(splits(write_labels(tmp_path, moved(tmp_path, rows, "dev/{object}"), HEADER[:3]))) == {None}
    assert not cases(examined(tmp_path).findings.warnings, "no split,")


def test_a_lone_test_folder_is_named(tmp_path, rows):
    listed = [row[:3] for row in rows[:6]] + moved(tmp_path, rows[6:], "{split}")
    assert cases(examined(write_labels(tmp_path, listed, HEADER[:3])).findings.warnings, "no split,") == ["test"]
