"""From a folder with no labels to a tagger."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import czsl
from czsl_models.data.config import NamedTableConfig
from czsl_models.data.earlier_run import read_stored
from czsl_models.data.readers.name_lists import names_csv
from czsl_models.data.unlabelled import load_labelled
from czsl_platform.cli.main import main
from tests.catalogue import write_rows
from tests.taggers import KINDS, draw_table

pytestmark = pytest.mark.usefixtures("_without_mlflow_results")


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    return draw_table(tmp_path_factory.mktemp("things"), 90, seed=6)


@pytest.fixture
def folder(things):
    return things.pictures.paths[0].parent


@pytest.fixture
def fit(small):
    return lambda data, **keywords: czsl.fit(**small | {"data": data} | keywords)


def write_names(kind):
    Path("names.csv").write_bytes(names_csv(KINDS[kind]))
    return "names.csv"


@pytest.mark.parametrize("kind", KINDS)
def test_names_alone_give_a_model_that_answers_every_column_and_promises_nothing(fit, folder, things, kind):
    run = fit(folder, names=write_names(kind))
    assert (run.summary["expected"]["all"], run.summary["expected"]["labels_needed"]) == (None, 20)
    tags = run.model.tag(things.pictures.paths[:8], precision=0.8)
    for column in KINDS[kind]:
        assert (tags[f"{column.header}_probability"] > 0).all()
        assert not tags[f"{column.header}_accepted"].any()
    assert czsl.resume(run).summary["fit"] == run.summary["fit"]


def test_a_fit_promises_from_the_random_rows_trains_on_all_and_keeps_a_name_without_pictures(fit, things):
    colours = things.columns[0]
    rows = [
        (path, colours.text(values) if row < 80 else "", "random" if row < 30 else "chosen")
        for row, (path, values) in enumerate(zip(things.pictures.paths, colours.values, strict=True))
    ]
    table = write_rows(Path("table.csv"), rows, ["path", "Colour", "czsl_drawn"])
    names = Path("names.csv")
    names.write_text("Colour\nred\npink\ngreen\nblue\n")
    run = fit(table, names=names)
    assert (run.summary["fit"]["pictures"], run.summary["expected"]["labels"]["Colour"]["pictures"]) == (80, 30)
    growth = run.summary["fit"]["growth"]
    assert [point["labels"] for point in growth] == pytest.approx([10, 20, 40, 80], abs=2)  # in whole groups
    assert growth[-1]["accuracy"] == run.summary["expected"]["all"] > 90
    assert "80 labels: " in (run.folder / "report.html").read_text()
    stored = read_stored(run.folder / "split.csv").table()
    assert (stored.columns[0].names, len(stored.chosen)) == (("red", "pink", "green", "blue"), 50)
    assert stored.fingerprint == json.loads((run.folder / "run.json").read_text())["data"]["fingerprint"]
    names.write_text("Colour\nred\ngreen\nblue\n")
    with pytest.raises(czsl.InputError, match="other names"):
        czsl.resume(run)


def test_names_are_refused_for_another_model_and_without_text(fit, folder, small):
    with pytest.raises(czsl.InputError, match="only stack can start from --names"):
        fit(folder, models=["gda"], names=write_names("label"))
    with pytest.raises(czsl.InputError, match="it needs labels, and there are none for Colour"):
        fit(folder, names="names.csv", settings={"model.text": "none"})


def test_pick_writes_a_table_whose_filled_rows_are_not_picked_again(folder, small, clip, things, capsys):
    words = ["--names", write_names("mixed"), "--backbone", clip, "--count", "10"]
    assert main(["pick", str(folder), *words, "--out", "first.csv"]) == 0
    header, *rows = csv.reader(Path("first.csv").read_text("utf-8-sig").splitlines())
    assert header == ["path", "Colour", "Size", "Marks", "czsl_drawn"]
    assert [row[1:] for row in rows] == [["", "", "", "random"]] * 2 + [["", "", "", "chosen"]] * 8
    assert main(["pick", str(folder), *words, "--out", "first.csv"]) == 2

    filled = [[row[0], "red", "small", "[]", row[-1]] for row in rows]
    write_rows(Path("filled.csv"), filled, header)
    assert main(["pick", "filled.csv", *words, "--out", "second.csv"]) == 2
    assert "every picture in filled.csv has a label" in capsys.readouterr().err
    write_rows(Path("all.csv"), [*filled, *([path, "", "", "", ""] for path in things.pictures.paths)], header)
    second = czsl.pick("all.csv", 500, names="names.csv", backbone=clip)
    assert {row["path"] for row in second} == set(map(str, things.pictures.paths)) - {row[0] for row in rows}


def test_a_table_that_pick_puts_in_a_folder_keeps_the_labels_that_it_would_hide(small, clip, things):
    for folder, path in zip(["red", "=blue", ".", ".", "."], things.pictures.paths, strict=False):
        Path("photos", folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("photos", folder))
    Path("names.csv").write_text("Colour\nred\n=blue\n")
    config = NamedTableConfig(data="photos", names="names.csv")
    before = load_labelled(config)
    for out, lines in (("photos/batch.csv", 3), ("photos/labels.csv", 5)):
        assert len(czsl.pick("photos", 2, names="names.csv", backbone=clip, out=out)) == 2
        assert len(Path(out).read_text().splitlines()) == lines
    assert ",'=blue," in Path("photos/labels.csv").read_text()
    after = load_labelled(config)
    assert (len(after), after.fingerprint) == (2, before.fingerprint)


def test_search_lists_paths_and_scores_best_first(folder, clip, things, capsys):
    assert main(["search", str(folder), "red thing", "--count", "3", "--backbone", clip, "--json"]) == 0
    matches = json.loads(capsys.readouterr().out)
    assert matches == czsl.search(folder, "red thing", count=3, backbone=clip)
    assert matches[0]["score"] > matches[1]["score"] > matches[2]["score"]
    path = things.pictures.paths[4]
    assert czsl.search(folder, like=path, backbone=clip)[0]["path"] == str(path)
    for wrong in ([], ["red", "--like", str(path)], ["red", "--count", "0"], [" "]):
        assert main(["search", str(folder), *wrong, "--backbone", clip]) == 2
