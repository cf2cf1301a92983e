"""The report and the printed ending of real fits."""

import csv
import re
import shlex
import shutil
from dataclasses import replace
from html import escape
from pathlib import Path

import pytest

import czsl
from czsl_platform.cli.main import main
from czsl_platform.cli.results import print_fit
from czsl_platform.report.insights import thumbnail
from czsl_platform.runs.folder import RunFolder
from tests.release.stored import unpack
from tests.taggers import draw_table, write_table

AWKWARD = ("<b>blue", "=green", "red & $x$")


@pytest.fixture(scope="module")
def fit(small_keywords, tmp_path_factory):
    """Makes a fit of some columns of one table. It has awkward names, and its first picture has a wrong colour."""
    folder = tmp_path_factory.mktemp("private-home") / "shop"
    (folder / "pictures").mkdir(parents=True)
    table = draw_table(folder / "pictures", 80)
    colours, sizes, marks = table.columns
    wrong_colour = ((colours.values[0][0] + 1) % 3,)
    colours = replace(colours, names=AWKWARD, values=(wrong_colour, *colours.values[1:]))
    data = write_table(replace(table, columns=(colours, sizes, marks)), folder / "labels.csv")
    keywords = small_keywords | {"data": data, "settings": {"model.weights": "equal", "model.text": "none"}}

    def fitted(name, **columns):
        return czsl.fit(models=["stack"], **keywords, **columns, out=folder / name)

    return fitted


@pytest.fixture(scope="module")
def mixed(fit):
    return fit("mixed", label=["Size", "Colour", "Marks"], ordered=["Size=small,medium,large"], empty="none")


@pytest.fixture(scope="module")
def single(fit):
    return fit("single", label=["Colour"])


def printed(run, capsys):
    capsys.readouterr()
    print_fit(RunFolder(run.folder).fit_summary())
    return capsys.readouterr().out


def test_each_mistake_stands_beside_its_nearest_pictures_and_their_labels(single):
    page, mistakes = single.report.read_text(), single.summary["fit"]["mistakes"]
    rows = page.partition("<h2>Labels to check")[0].split('class="gallery mistake"')[1:]
    assert "0-0.png" in [Path(mistake["path"]).name for mistake in mistakes]
    for row, mistake in zip(rows, mistakes, strict=True):
        pictures = [mistake, *mistake["nearest"]]
        assert re.findall(r'jpeg;base64,([^"]+)', row) == [thumbnail(Path(picture["path"])) for picture in pictures]
        assert re.findall("<b>(.*?)</b>", row) == [escape(picture["label"]) for picture in pictures]
        assert f">{escape(mistake['answer'])}</span>" in row


def test_a_lone_label_is_shown_with_no_word_of_pairs(single, capsys):
    page = re.sub(r'src="[^"]*"', "", single.report.read_text().partition("<h2>Origin")[0])
    for text in (page, printed(single, capsys), single._repr_html_(), repr(single).partition(": ")[2]):
        assert f"to get Colour right for {single.summary['expected']['all']:.1f}%" in text
        assert "pair" not in text
    assert single.trials.empty


def test_sets_and_scales_are_explained_and_each_label_has_its_results(mixed, capsys):
    page, labels = mixed.report.read_text(), mixed.summary["fit"]["labels"]
    for text in (page, printed(mixed, capsys)):
        assert "to get both Size and Colour right" in text
        assert f"Size is a scale: {labels[0]['scale']['too_low']:.1f}% of answers were too low" in text
        assert "Marks is a set" in text
        assert "held_out.csv" in text
    assert re.findall("Results by (.*)</h2>", page) == ["Size", "Colour", "Marks"]
    assert all(f'alt="{plot}"' in page for plot in ("Precision against coverage", "Confidence against accuracy"))
    assert "auc_exact" not in page


def test_among_three_labels_a_suspect_shows_only_the_doubtful_one(mixed):
    suspects = mixed.summary["fit"]["suspects"]
    gallery = mixed.report.read_text().partition("<h2>Labels to check")[2].partition("<h2>")[0]
    doubtful = [suspect["object" if suspect["column"] == "Colour" else "state"] for suspect in suspects]
    assert set(doubtful) & set(AWKWARD)
    assert re.findall(r"(\w+): <b>(.*?)</b>", gallery) == [
        (suspect["column"], escape(label)) for suspect, label in zip(suspects, doubtful, strict=True)
    ]


def test_the_ending_names_the_next_commands(single, capsys):
    predict, evaluate = (shlex.split(line.partition(": ")[2]) for line in printed(single, capsys).splitlines()[-2:])
    assert predict[:3] == ["czsl", "predict", str(single.folder / "best")]
    assert evaluate == ["czsl", "evaluate", str(single.folder / "best"), "--data", "later.csv"]


def test_names_stay_text_and_paths_stay_private(mixed):
    page = mixed.report.read_text()
    assert "<b>blue" not in page
    assert "&lt;b&gt;blue" in page
    assert "private-home" not in page


def test_fits_and_an_experiment_are_reported_together_and_exported(mixed, single, format_1, capsys):
    runs = mixed.folder, single.folder, format_1 / "sweep"
    page, exports = format_1 / "all.html", format_1 / "exports"
    assert main(["report", *map(str, runs), "--out", str(page), "--export", str(exports)]) == 0
    assert "the fits are not ranked" in capsys.readouterr().out
    assert re.findall("<h1>(.*)</h1>", page.read_text()) == ["3 runs side by side", "mixed", "single", "sweep"]

    def rows_of(name):
        return list(csv.DictReader((exports / name).read_text("utf-8-sig").splitlines()))

    promises = {(row["run"], row["answer"]): float(row["right"]) for row in rows_of("promises.csv")}
    assert promises["mixed", "Size + Colour"] == mixed.summary["expected"]["all"]
    assert promises["single", "Colour"] == single.summary["expected"]["all"]
    assert {row["Colour"] for row in rows_of("2-single/label-1.csv")} == {name.replace("=", "'=") for name in AWKWARD}
    assert (exports / "1-mixed/precision.pdf").exists()
    assert (exports / "3-sweep/results.tex").exists()


def test_a_fit_that_has_lost_its_thumbnails_is_still_reported(single, tmp_path):
    copy = shutil.copytree(single.folder, tmp_path / "copy")
    (copy / "thumbnails.json").unlink()
    assert main(["report", str(copy)]) == 0
    page = (copy / "report.html").read_text()
    assert "pictures/0-0.png" in page
    assert "image/jpeg" not in page


@pytest.mark.parametrize(("release", "has_trials"), [("d56e5a9", True), ("4c7f3cc", False)])
def test_an_earlier_releases_fit_also_shows_its_trials_if_it_ran_any(release, has_trials, tmp_path):
    unpack(Path(__file__).parents[2] / "release" / release / "stored.zip", tmp_path)
    assert main(["report", str(tmp_path / "runs/fit")]) == 0
    run = czsl.open_run(tmp_path / "runs/fit")
    opening, _, folded = run.report.read_text().partition("<summary>For researchers")
    assert f"right for {run.summary['expected']['seen']:.1f}%" in opening
    assert "auc_exact" not in opening
    assert ("auc_exact" in folded) == (not run.trials.empty) == has_trials
    assert f"The model is {run.summary['model']}." in run._repr_html_()
