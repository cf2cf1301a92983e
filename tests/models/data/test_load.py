import shutil
import subprocess
import sys

import pytest

from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_pictures
from czsl_models.data.tables.writing import write_table
from czsl_models.errors import InputError
from tests.models.data.helpers import (
    HEADER,
    as_text,
    cases,
    examined,
    folder_from,
    load,
    make_tree,
    picture_bytes,
    write,
    write_labels,
)


def test_every_fault_is_reported_at_once_with_its_line(tmp_path, rows):
    (tmp_path / rows[1][0]).unlink()
    write(tmp_path / rows[2][0], b"not a picture")
    rows[3][3] = "tran"
    with pytest.raises(InputError, match=r"(?s)line 5: the split.*line 3: .*missing.*line 4: .*known format"):
        load(write_labels(tmp_path, rows))


def test_bad_pictures_are_skipped_on_request_and_counted(tmp_path, rows, caplog):
    (tmp_path / rows[3][0]).unlink()
    assert len(load(write_labels(tmp_path, rows), skip_bad_pictures=True).splits["train"]) == 3
    assert "bad pictures were skipped (1)" in caplog.text


@pytest.mark.parametrize("path", ["images/0.ppm", "copy.ppm"])
def test_a_train_picture_in_test_is_refused(tmp_path, rows, path):
    write(tmp_path / "copy.ppm", picture_bytes(0))
    with pytest.raises(InputError, match=r"(?s)in two splits.*line 2: .*line 10: "):
        load(write_labels(tmp_path, [*rows, [path, "red", "car", "test"]]))


def test_data_with_a_split_is_loaded_without_scipy_or_torch(tmp_path, rows):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["scipy", "torch", "rich"]))
from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset, load_pictures
load_dataset(DataConfig(data={str(write_labels(tmp_path, rows))!r}))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_picture_with_two_labels_is_refused(tmp_path, rows):
    with pytest.raises(InputError, match="line 2: the state is empty or unknown"):
        load(write_labels(tmp_path, [*rows, [rows[0][0], "wet", "dog", "train"]]))


def test_a_state_in_no_train_pair_is_named(tmp_path, rows, caplog):
    rows[-1][1] = "rusty"
    load(write_labels(tmp_path, rows))
    assert "states are in no train pair" in caplog.text
    assert "rusty" in caplog.text


@pytest.mark.parametrize(("row", "cause"), [(4, "val has no picture of a seen"), (7, "test has no picture of an uns")])
def test_a_split_that_cannot_be_scored_is_refused(tmp_path, rows, row, cause):
    del rows[row]
    with pytest.raises(InputError, match=cause):
        load(write_labels(tmp_path, rows))


def test_the_fingerprint_follows_bytes_and_splits_but_not_order(tmp_path, rows):
    first = load(write_labels(tmp_path, rows)).fingerprint
    assert load(write_labels(tmp_path, rows[::-1])).fingerprint == first
    swapped = [[*row[:3], {"val": "test", "test": "val"}.get(row[3], "train")] for row in rows]
    assert load(write_labels(tmp_path, swapped)).fingerprint != first
    write(tmp_path / rows[0][0], picture_bytes(99))
    assert load(write_labels(tmp_path, rows)).fingerprint != first


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(("data", "advice"), [("mit-states", "czsl data get"), ("mit-state", "Did you mean")])
def test_data_that_is_not_there_gets_advice(data, advice):
    with pytest.raises(InputError, match=advice):
        load(data)


def test_a_written_table_is_inert_in_a_spreadsheet_and_moves_with_its_pictures(tmp_path, rows):
    text = as_text(rows).replace("red", "=1+1").replace("old", "'=2").replace("wet", "'tis")
    dataset = load(write(tmp_path / "a.csv", text.encode()))
    write_table(dataset, tmp_path / "split.csv")
    assert ",=" not in (tmp_path / "split.csv").read_text("utf-8")
    (tmp_path / "moved").mkdir()
    for name in ("images", "split.csv"):
        shutil.move(tmp_path / name, tmp_path / "moved")
    assert load(tmp_path / "moved" / "split.csv").fingerprint == dataset.fingerprint


def test_a_table_of_format_1_is_read_and_a_later_one_is_refused(tmp_path, rows):
    header = [*HEADER, "czsl_kind", "czsl_format"]
    assert load(write_labels(tmp_path, [[*row, "synthetic", "1"] for row in rows], header)).synthetic
    with pytest.raises(InputError, match="Upgrade czsl"):
        load(write_labels(tmp_path, [[*row, "own", "3"] for row in rows], header))


def test_the_demo_is_synthetic_and_renders_the_same_again():
    demo = load("demo")
    assert demo.title == "demo (synthetic)"
    assert [(len(split), len(split.pairs)) for split in demo.splits.values()] == [(288, 18), (171, 27), (171, 27)]
    demo.splits["val"].paths[5].unlink()
    assert load("demo").fingerprint == demo.fingerprint


def test_real_photographs_keep_their_own_split():
    assert [len(split) for split in load(folder_from("CZSL_TEST_PHOTOS") / "set-cards").splits.values()] == [
        540,
        378,
        594,
    ]


def test_pictures_load_with_no_split_made_or_required(tmp_path):
    for number in range(2):
        write(tmp_path / f"{number}.png", picture_bytes(number))
    (tmp_path / "labels.csv").write_text("path,state,object,group,split\n0.png,red,car,a,test\n1.png,old,car,b,val\n")
    dataset = load_pictures(DataConfig(data=str(tmp_path)))
    assert [len(split) for split in dataset.splits.values()] == [2, 0, 0]
    assert (dataset.splits["train"].groups, dataset.vocabulary.seen) == (("a", "b"), ((0, 0), (1, 0)))


def test_when_every_picture_is_missing_that_is_said_once(tmp_path, rows):
    shutil.rmtree(tmp_path / "images")
    faults = examined(write_labels(tmp_path, rows)).findings.faults
    assert len(faults.cases) == 1
    assert cases(faults, "--pictures-in") == [f"all 8, such as line 2: {tmp_path}/images/0.ppm: the file is missing"]


def test_a_made_split_that_leaves_train_under_half_gets_a_warning(tmp_path):
    assert cases(examined(make_tree(tmp_path, "{} {}".format)).findings.warnings, "under half") == ["10 of 36"]
