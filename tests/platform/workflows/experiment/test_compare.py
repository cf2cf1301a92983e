"""Comparing models, over folds and on one split."""

import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

import czsl
from czsl_models.core.model_config import CLIP, SIGLIP
from czsl_models.data.splits import folds
from czsl_platform import main
from czsl_platform.workflows.request import Request
from tests.own_model import composer
from tests.platform.commands import SMALL, mlflow_runs, read_json

pytestmark = pytest.mark.usefixtures("_without_mlflow_results")  # the module's fixtures still record them

SETTINGS = {"model.rank": 4, "model.width": 16, "train.precision": "float32"}


@pytest.fixture(scope="module")
def compared(small_keywords, tmp_path_factory):
    out = tmp_path_factory.mktemp("compare") / "a run"
    keywords = small_keywords | {"settings": SETTINGS, "experiment": "czsl"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CZSL_CACHE", str(out.with_name("cache")))
        return czsl.compare("eva", "gda", composer(), **keywords, folds=3, epochs=2, out=out)


def results(run, trial):
    return read_json(run.folder / f"trials/{trial}/results.json")


def test_the_leaderboard_has_the_means_over_folds_and_is_ranked_on_validation(compared):
    rows = compared.summary["rows"]
    assert len(compared.trials) == 9
    assert [row["behind_best"]["verdict"] == "best" for row in rows] == [True, False, False]
    best = rows[0]["val"]["closed"]["auc_exact"]
    for row in rows:
        val, test, behind = row["val"]["closed"], row["test"]["open"], row["behind_best"]
        assert test["auc"] == pytest.approx(fmean(results(compared, n)["test"]["open"]["auc"] for n in row["trials"]))
        assert test["interval"]["auc"][0] <= test["auc"] <= test["interval"]["auc"][1]
        assert (test["unseen_pairs"], test["topk"]) == (9, 1)
        assert behind["interval"][0] <= behind["mean"] == pytest.approx(best - val["auc_exact"])
        assert (behind["verdict"] == "behind") == (behind["interval"][0] > 0)
        assert row["seconds"] > 0


def test_each_trial_is_stored_with_its_row_fold_and_seed(compared):
    stored = read_json(compared.folder / "trials/7/trial.json")
    assert (stored["row"], stored["fold"], stored["seed"]) == ("gda", 2, 0)
    assert compared.trials["fold"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_each_fold_chooses_its_model_by_its_own_validation(compared):
    areas = np.reshape([results(compared, n)["val"]["closed"]["auc_exact"] for n in range(9)], (3, 3))
    assert compared.summary["selected"]["trials"] == (3 * np.arange(3) + areas.argmax(1)).tolist()


def test_the_folds_share_one_copy_of_the_pictures_and_of_their_features(compared):
    assert len(list(compared.folder.with_name("cache").glob("store/*/*.arrow"))) == 2


def test_a_folds_table_gives_its_trials_figures(compared, capsys):
    words = ["evaluate", compared.folder / "trials/4", "--data", compared.folder / "folds/1.csv", "--json"]
    assert main(list(map(str, words))) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["auc_exact"] == pytest.approx(results(compared, 4)["test"]["closed"]["auc_exact"])
    assert "warning" not in errors


def test_mlflow_has_each_fold_and_each_interval(compared):
    _, runs = mlflow_runs(compared.summary["mlflow"]["tracking_uri"])
    params = runs["gda, fold 2, seed 0"].data.params
    assert (params["fold"], params["model.name"], "model.rank" in params) == ("2", "gda", False)
    (row,), metrics = (row for row in compared.summary["rows"] if row["label"] == "gda"), runs["a run"].data.metrics
    (key,) = (key for key in metrics if key.endswith(" gda/test/closed/auc"))
    assert [metrics[f"{key}_low"], metrics[f"{key}_high"]] == row["test"]["closed"]["interval"]["auc"]


def test_a_resume_trains_only_what_is_missing_and_ends_the_same(compared, tmp_path, capsys):
    copy = shutil.copytree(compared.folder, tmp_path / "copy")
    shutil.rmtree(copy / "trials/3")
    (copy / "trials/5/jackknife.json").write_text("{")
    (copy / "trials/7/predictions.csv").write_text("path")
    assert main(["resume", str(copy), "--in-process"]) == 0
    output, errors = capsys.readouterr()
    assert "8 of 9 trials are already trained" in errors
    assert "trials/7/predictions.csv is damaged" in errors
    assert [row["test"] for row in read_json(copy / "summary.json")["rows"]] == [
        row["test"] for row in compared.summary["rows"]
    ]
    assert f"{compared.summary['selected']['predict']['accuracy']:.1f}% (95% interval" in output.splitlines()[-1]
    for flags, message in ((["--folds", "4"], "folds was 3"), (["--model.rank", "8"], "rows was")):
        assert main(["resume", str(copy), "--in-process", *flags]) == 2
        assert message in capsys.readouterr().err


def test_folds_resume_from_the_storage_when_the_data_has_gone(small, data, tmp_path):
    keywords = small | {"data": shutil.copytree(data, "photos"), "storage": tmp_path / "storage"}
    rows = czsl.compare("gda", **keywords, folds=3, out="run").summary["rows"]
    for folder in ("photos", "run", "storage/run/trials/1"):
        shutil.rmtree(folder)
    assert czsl.resume("storage/run", in_process=True).summary["rows"][0]["test"] == rows[0]["test"]


def test_a_folds_test_labels_change_none_of_its_choices(small, monkeypatch):
    def choices(out):
        run = czsl.compare("gda", "probe", **small, folds=3, epochs=3, out=out)
        models = [read_json(run.folder / f"trials/{n}/model.json") for n in range(6)]
        chosen = [[model[key] for key in ("config", "bias", "threshold", "default_world")] for model in models]
        weights = [(run.folder / f"trials/{n}/weights.safetensors").read_bytes() for n in range(6)]
        rows = [(row["label"], row["behind_best"]["verdict"], row["val"]) for row in run.summary["rows"]]
        return (chosen, weights, rows, run.summary["selected"]["trials"]), run.summary["rows"][0]["test"]

    def with_wrong_test_labels(*arguments, assemble=folds._assemble):
        fold = assemble(*arguments)
        test = replace(fold.splits["test"], labels=fold.splits["test"].labels[::-1])
        return replace(fold, splits={**fold.splits, "test": test})

    before, test_before = choices("right")
    monkeypatch.setattr(folds, "_assemble", with_wrong_test_labels)
    after, test_after = choices("wrong")
    assert before == after
    assert test_before != test_after


def test_each_model_keeps_its_own_defaults_but_for_what_is_given(tmp_path):
    (tmp_path / "config.yaml").write_text("models: {probe: {train: {weight_decay: 0.5}}}")
    changes = {"data": "photos", "train.batch_size": 4, "model.token_dropout": 0.1}
    config = Request("compare", "scen csp probe", changes=changes, config_file=tmp_path / "config.yaml").resolve()
    scen, csp, probe = (config.settings.replace({"model.name": name, **own}) for name, own in config.models.items())
    assert config.seeds == 3
    assert [(each.epochs, each.train.batch_size) for each in (scen, csp, probe)] == [(60, 4), (10, 4), (60, 4)]
    assert (csp.model.token_dropout, csp.train.weight_decay, probe.train.weight_decay) == (0.1, 1e-4, 0.5)


@pytest.mark.parametrize(
    ("models", "data", "backbone"),
    [
        ("scen csp probe", "photos", SIGLIP),
        ("stack scen dfsp", "photos", CLIP),
        ("scen", "photos", "resnet18.a1_in1k"),
        ("scen eva", "demo", CLIP),
    ],
)
def test_all_models_get_one_backbone(models, data, backbone):
    config = Request("compare", models, changes={"data": data}).resolve()
    assert {own["backbone"] for own in config.models.values()} == {backbone}


def test_rows_that_differ_name_their_inputs_and_each_has_its_costs(clip, siglip, data, tmp_path, capsys):
    models = {"gda": {"backbone": siglip}, "probe": {"pictures.crop": "center"}}
    (tmp_path / "mine.json").write_text(json.dumps({"backbone": clip, "models": models}))
    flags = ["--config", tmp_path / "mine.json", "--data", data, "--out", tmp_path / "run", "--in-process", *SMALL]
    assert main(list(map(str, ["compare", "gda", "probe", "--seeds", 1, "--epochs", 1, *flags]))) == 0
    output = capsys.readouterr().out
    assert f"gda on {siglip} uncropped" in output
    assert f"probe on {clip} with the center crop" in output
    rows = {row["label"]: row for row in read_json(tmp_path / "run/summary.json")["rows"]}
    assert (rows["gda"]["trainable_parameters"], rows["probe"]["trainable_parameters"]) == (0, (24 + 1) * (3 + 3))
    assert sys.platform != "linux" or 0.1 < rows["probe"]["peak_gb"] < 100
    assert re.search(r"probe on .* with the center crop} & .* & 150 & ", (tmp_path / "run/results.tex").read_text())
    assert "trainable parameters" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gda", "gda"], "gda is named twice"),
        (["gda", "prob"], "Did you mean probe?"),
        (["gda", "probe", "--folds", "2"], "greater than or equal to 3"),
        (["gda", "probe", "--folds", "12"], "The largest that works is --folds 9"),
        (["gda", "probe", "--folds", "1000000000000"], "The largest that works is --folds 9"),
        (["gda", "eva", "--recipe", "eva-cgqa"], "leave out --recipe"),
        (["--folds", "3"], "name the model first"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused_before_anything_is_written(
    small_flags, tmp_path, capsys, words, message
):
    assert main(["compare", *words, *small_flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_ablation_over_folds_has_its_baseline_and_a_report_gives_the_same_verdict(compared, small, tmp_path, capsys):
    ablation = czsl.ablate("probe", **small, vary={"epochs": [1, 8]}, folds=3, out="ablation").summary
    (gda,) = (row for row in compared.summary["rows"] if row["label"] == "gda")
    assert ablation["baseline"]["test"]["open"]["auc"]["mean"] == pytest.approx(gda["test"]["open"]["auc"])
    assert [len(row["trials"]) for row in ablation["rows"]] == [3, 3]

    shutil.copytree(compared.folder, "again")
    assert main(["report", "ablation", "again", "--export", "both"]) == 0
    assert "leads the table. It is " in capsys.readouterr().out
    board = {
        row["model"]: row
        for row in csv.DictReader((tmp_path / "both/leaderboard.csv").read_text("utf-8-sig").splitlines())
    }
    for row in compared.summary["rows"][1:]:
        line = board[f"again: {row['label']}"]
        assert [float(line[f"behind best {end}"]) for end in ("low", "high")] == row["behind_best"]["interval"]
    table = csv.DictReader((tmp_path / "both/comparison.csv").read_text("utf-8-sig").splitlines())
    assert all(row["test accuracy at the saved bias"] for row in table)


def test_runs_on_different_splits_are_not_ranked_and_too_few_pairs_say_so(compared, small_flags, tmp_path, capsys):
    assert main(["compare", "gda", "probe", *small_flags, "--epochs", "1", "--seeds", "2", "--out", "one"]) == 0
    output = capsys.readouterr().out
    assert "no interval on validation or test: that needs at least two seen pairs and two unseen ones" in output
    assert "cannot tell" in output
    assert read_json(tmp_path / "one/summary.json")["rows"][1]["behind_best"]["interval"] is None
    assert main(["report", "one", str(compared.folder), "--export", "both"]) == 0
    assert "they are not ranked" in capsys.readouterr().out
    assert not (tmp_path / "both/leaderboard.csv").exists()
    assert r"\textbf" not in (tmp_path / "both/comparison.tex").read_text()


def test_the_papers_table_has_the_best_in_bold_and_no_local_path(compared, clip):
    table = (compared.folder / "results.tex").read_text()
    assert "1 seed, 3 folds" in table
    assert all(f"{{{world} world}}" in table for world in ("Closed", "Open", "Feasible"))
    assert rf"\textbf{{{max(row['test']['open']['hm'] for row in compared.summary['rows']):.1f}}}" in table
    assert clip.removeprefix("local-dir:").rpartition("/")[0] not in table.replace("\\", "")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_exported_table_compiles(compared, tmp_path):
    assert main(["report", str(compared.folder), "--out", str(tmp_path / "page.html"), "--export", str(tmp_path)]) == 0
    inputs = "".join(rf"\input{{{path.name}}}" for path in tmp_path.glob("*.tex"))
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{inputs}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout.decode()
    assert "results.tex" in inputs


@pytest.mark.slow
def test_folds_on_ray_give_what_they_give_in_one_process(compared, small, address):
    keywords = small | {"in_process": False, "address": address, "settings": SETTINGS, "concurrent_trials": 1}
    rows = czsl.compare("eva", "gda", composer(), **keywords, folds=3, epochs=2).summary["rows"]
    for row, expected in zip(rows, compared.summary["rows"], strict=True):
        assert row["test"]["closed"]["auc"] == pytest.approx(expected["test"]["closed"]["auc"])
