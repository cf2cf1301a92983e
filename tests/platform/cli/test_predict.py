import csv
import json
import os
import shutil
from dataclasses import replace

import pytest

from czsl_models.core.model import build_model
from czsl_models.saved.model import SavedModel, save_model
from czsl_platform.cli.main import main
from tests.small import CPU

STATES, OBJECTS = ("<script>", "=1+1", "[red]x[/]"), ("a_b&c%", "$x$", "café")


@pytest.fixture
def predict(make_model, dataset, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = build_model(make_model().settings, replace(dataset.vocabulary, states=STATES, objects=OBJECTS), CPU)
    save_model(SavedModel(model, {"closed": 0.0}), tmp_path / "model")
    (tmp_path / "new/deep").mkdir(parents=True)
    for name in ("new/a.png", "new/deep/b.PNG", "new/.hidden.png", "new/notes.txt"):
        shutil.copy(data / "1.png", name)

    def call(*arguments, code=0):
        assert main(["predict", "model", *arguments]) == code
        return capsys.readouterr()

    return call


def test_an_unreadable_picture_is_reported_and_the_rest_are_labelled(predict, tmp_path):
    (tmp_path / "new/broken.jpg").write_text("text")
    (tmp_path / "new/deep/loop").symlink_to(tmp_path / "new")
    (tmp_path / "empty").mkdir()
    output, errors = predict("new", "missing.png", "empty", "--json", "--top", "2", code=2)
    entries = json.loads(output)
    assert [(entry["path"], len(entry["predictions"]), "error" in entry) for entry in entries] == [
        ("new/a.png", 2, False),
        ("new/broken.jpg", 0, True),
        ("new/deep/b.PNG", 2, False),
        ("missing.png", 0, True),
        ("empty", 0, True),
    ]
    assert entries[0]["predictions"][0].keys() == {"state", "object", "probability", "seen"}
    assert "new/broken.jpg: it is not in a known format" in errors
    assert "3 of 5 pictures could not be read" in errors


def test_labels_stay_text_in_the_table_and_in_csv(predict):
    table = predict("new/a.png", "--top", "9").out
    assert all(table.count(name) == 3 for name in (*STATES, *OBJECTS))
    rows = list(csv.DictReader(predict("new/a.png", "--top", "9", "--csv").out.splitlines()))
    assert {row["state"] for row in rows} == {"<script>", "'=1+1", "[red]x[/]"}
    assert [row["rank"] for row in rows] == list("123456789")


def test_a_list_of_pairs_is_read_as_a_spreadsheet_saves_it(predict, tmp_path):
    (tmp_path / "pairs.csv").write_text("Object;State\r\nCAFÉ ;=1+1\r\n\r\nteapot;shiny\r\n", encoding="utf-16")
    (entry,) = json.loads(predict("new/a.png", "--pairs", "pairs.csv", "--json").out)
    assert {(each["state"], each["object"]) for each in entry["predictions"]} == {("=1+1", "café"), ("shiny", "teapot")}


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "empty"), ("state,object\n", "no pair"), ("red,bars\n", "no state column"), ("state,object\nred,", "line 2")],
)
def test_a_wrong_list_is_refused(predict, tmp_path, text, message):
    (tmp_path / "pairs.csv").write_text(text)
    assert message in predict("new", "--pairs", "pairs.csv", code=2).err


def test_every_file_gets_a_row_or_a_warning(predict, tmp_path):
    for name in ("c.mpo", "d", "e.jpe", os.fsdecode(b"f\xe9.png"), ".DS_Store"):
        shutil.copy("new/a.png", tmp_path / "new" / name)
    output, errors = predict("new", "--csv", "--top", "1")
    labelled = [row["path"] for row in csv.DictReader(output.splitlines())]
    assert labelled == ["new/a.png", "new/c.mpo", "new/deep/b.PNG", "new/e.jpe", "new/f\\udce9.png"]
    assert errors.split("(3):")[1].split() == ["new/.hidden.png", "new/d", "new/notes.txt"]


def test_a_table_of_pictures_is_labelled_in_its_order(predict, tmp_path, data):
    for folder, number in (("train_images", 1), ("test_images", 2)):
        (tmp_path / folder).mkdir()
        for name in "abc":
            shutil.copy(data / f"{number}.png", tmp_path / folder / f"{name}.png")
    (tmp_path / "test.csv").write_text("id;size\nc;1\ngone;1\na;2\nc;1\nb;1\n")
    entries = json.loads(predict("test.csv", "test_images/a.png", "--path-column", "id", "--json", code=2).out)
    assert [entry["path"] for entry in entries] == ["c", "gone", "a", "c", "b", "test_images/a.png"]
    assert entries[1]["error"] == "the file is missing"
    assert entries[0]["predictions"][0] == pytest.approx(entries[-1]["predictions"][0])
    assert "--path-column" in predict("test.csv", code=2).err


def test_an_archives_pictures_are_named_by_the_archive(predict, tmp_path):
    (tmp_path / "new/broken.jpg").write_text("text")
    shutil.make_archive(tmp_path / "batch", "zip", tmp_path, "new")
    output, errors = predict("batch.zip", "--json", code=2)
    names = [f"batch.zip/new/{name}" for name in ("a.png", "broken.jpg", "deep/b.PNG")]
    assert [entry["path"] for entry in json.loads(output)] == names
    assert "batch.zip/new/broken.jpg: it is not in a known format" in errors


def test_a_test_table_is_not_given_the_training_pictures_of_the_same_names(data, tmp_path, capsys):
    shutil.copytree(data, tmp_path / "train_images")
    (tmp_path / "test.csv").write_text("image\n1.png\n2.png\n")
    assert main(["predict", "any-model", str(tmp_path / "test.csv")]) == 2
    assert "found only in train_images" in capsys.readouterr().err
