"""`czsl predict` and `tag`, for every kind of column."""

import io
import json

import pandas as pd
import pyarrow.parquet as pq
import pytest

import czsl_models
from czsl_models.data.label_table import ColumnInfo
from czsl_models.inference.answers import AnswerTable
from czsl_platform.cli.main import main
from tests.taggers import KINDS, of_kind, write_table

OF_COLOUR = ["Colour", "Colour_probability", "Colour_accepted"]
OF_MARKS = [f"Marks{end}" for end in ("", "_probability", "_accepted", "_names", "_accepted_names", "_probabilities")]
LAST = ["accepted", "unfamiliar", "error"]


@pytest.fixture
def predict(taggers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("czsl_platform.cli.output.out.width", 300)
    table = write_table(taggers.later, tmp_path / "later.csv")

    def call(kind, *flags, code=0):
        assert main(["predict", str(taggers[kind]), str(table), *flags]) == code
        return capsys.readouterr()

    return call


@pytest.mark.parametrize("kind", KINDS)
def test_the_answers_are_right_and_the_accepted_ones_keep_their_precision(taggers, predict, kind):
    items = json.loads(predict(kind, "--json", "--precision", "0.9").out)
    for column in of_kind(taggers.later, kind).columns:
        labels = [item["labels"][column.header] for item in items]
        truth = [None if names is None else column.text(names) for names in column.values]
        is_right = pd.Series([label["name"] == name for label, name in zip(labels, truth, strict=True)])
        is_accepted = pd.Series([label["accepted"] for label in labels])
        assert min(is_right.mean(), is_right[is_accepted].mean()) >= 0.9
        assert is_accepted.mean() > 0.5


@pytest.mark.parametrize("kind", ["set", "mixed"])
def test_every_format_has_a_sets_names_and_tells_an_empty_set_from_no_answer(taggers, predict, tmp_path, kind):
    flags = ["--top", "1", "--precision", "0.9"]
    items = json.loads(predict(kind, "--json", *flags).out)
    marks = [item["labels"]["Marks"] for item in items]
    names = [label["names"] for label in marks]
    assert ([] in names, None in names, any(len(row or ()) > 1 for row in names)) == (True, kind == "mixed", True)

    for suffix in ("csv", "jsonl", "parquet"):
        predict(kind, "--out", f"labels.{suffix}", *flags)
    assert list(map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines())) == items
    in_csv, in_parquet = pd.read_csv("labels.csv"), pq.read_table("labels.parquet").to_pydict(maps_as_pydicts="strict")
    tags = czsl_models.load(taggers[kind]).tag(taggers.later.pictures.paths, precision=0.9)
    for key in ("names", "accepted_names", "probabilities"):
        expected, column = [label[key] for label in marks], f"Marks_{key}"
        assert list(map(json.loads, in_csv[column].fillna("null"))) == expected
        assert in_parquet[column] == tags[column].tolist() == expected
    assert in_parquet["Marks"] == [label["name"] for label in marks]
    assert tags["Marks"].isna().tolist() == [row is None for row in names]
    words = predict(kind).out.split()
    assert (words.count("(none)"), words.count("-")) == (names.count([]), names.count(None))


@pytest.mark.parametrize(("kind", "of_label"), [("label", OF_COLOUR), ("set", OF_MARKS)])
def test_a_model_with_no_pairs_has_one_row_a_picture_and_no_column_of_pairs(taggers, predict, kind, of_label):
    table = pd.read_csv(io.StringIO(predict(kind, "gone.png", "--csv", "--top", "1", code=2).out))
    assert (list(table), len(table)) == (["path", *of_label, *LAST], 61)
    tags = czsl_models.load(taggers[kind]).tag([taggers.later.pictures.paths[0], "gone.png"])
    assert (list(tags), tags["error"].notna().tolist()) == ([*of_label, *LAST], [False, True])
    screen = predict(kind).out
    assert (screen.count(".png"), len(screen.strip().splitlines()), "seen" in screen) == (60, 62, False)


def test_a_lone_labels_next_likeliest_names_stand_beside_it(predict):
    (first, *_) = json.loads(predict("label", "--json", "--top", "9").out)
    row = pd.read_csv(io.StringIO(predict("label", "--csv", "--top", "9").out)).iloc[0]
    ranked = [
        (row[column], pytest.approx(row[f"{column}_probability"])) for column in ("Colour", "Colour_2", "Colour_3")
    ]
    assert [(pair["object"], pair["probability"]) for pair in first["predictions"]] == ranked
    assert "Colour_4" not in row
    assert f"{row['Colour_2']} 0%, {row['Colour_3']} 0%" in predict("label").out


def test_a_model_with_pairs_keeps_a_row_for_each_and_accepts_only_the_best(predict):
    table = pd.read_csv(io.StringIO(predict("mixed", "--csv", "--precision", "0.9").out))
    assert list(table)[:9] == ["path", "rank", "state", "object", "probability", "seen", "error", *LAST[:2]]
    assert (len(table), set(table["rank"][table["accepted"]])) == (180, {1})


def test_a_header_that_is_taken_gets_a_column_of_its_own():
    def columns(*headers):
        labels = [ColumnInfo(header=header, kind=kind, names=("a", "b")) for header, kind in headers]
        return list(AnswerTable(labels).types)

    assert columns(("object", "one"))[0] == "object"
    assert columns(("error", "one"))[0] == "error_label"
    assert {"state_label", "object_label"} < set(columns(("state", "one"), ("object", "one")))
    assert "marks_names_label" in columns(("marks", "set"), ("marks_names", "one"))


@pytest.mark.parametrize("kind", KINDS)
def test_candidates_cannot_be_named_for_labels_that_are_no_single_pair(predict, tmp_path, kind):
    (tmp_path / "pairs.csv").write_text("state,object\nred,small\n")
    for flags in (["--world", "closed"], ["--pairs", "pairs.csv"]):
        assert "not one state and one object" in predict(kind, *flags, code=2).err


def test_a_precision_that_no_name_reaches_accepts_none_and_says_so(predict):
    output, errors = predict("set", "--json", "--precision", "0.999")
    assert "for 'Marks' or 3 of the single names in 'Marks'" in errors
    assert not any(item["labels"]["Marks"]["accepted_names"] or item["accepted"] for item in json.loads(output))


@pytest.mark.slow
def test_ray_writes_the_same_table(predict, tmp_path):
    predict("mixed", "--precision", "0.9", "--out", "here.csv")
    on_ray = ["--address", "local", "--cpus-per-worker", "1", "--gpus-per-worker", "0", "--out", "ray.csv"]
    predict("mixed", "--precision", "0.9", *on_ray)
    assert (tmp_path / "ray.csv").read_text() == (tmp_path / "here.csv").read_text()
