"""Whole runs with other metrics, samplers, schedulers and searched settings."""

import json
import shutil
from types import SimpleNamespace

import optuna
import pytest

import czsl
from czsl_models.testing.stand_ins import save_clip
from czsl_platform import main
from czsl_platform.workflows.experiment.sweep import _contenders
from tests.platform.commands import read_json

pytestmark = pytest.mark.usefixtures("_without_mlflow_results")


def with_learning_rate(small):
    return small | {"settings": small["settings"] | {"train.learning_rate": 0.003}}


@pytest.mark.parametrize("metric", ["unseen", "open/hm", "feasible/auc"])
def test_the_metric_selects_epochs_trials_and_the_winner(small, metric):
    run = czsl.sweep("eva", **with_learning_rate(small), metric=metric, trials=3, top=2, epochs=4, scheduler="none")
    summary = run.summary
    world, key = summary["metric"].split("/")
    assert (world, key) == (metric if "/" in metric else f"closed/{metric}").partition("/")[::2]
    for trial in summary["trials"]:
        scores = [epoch["score"] for epoch in read_json(run.folder / f"trials/{trial['id']}/trial.json")["history"]]
        assert (trial["score"], trial["best_epoch"]) == (max(scores), scores.index(max(scores)) + 1)
    assert any(trial["score"] != trial["val_auc"] for trial in summary["trials"])
    ranked = sorted(summary["trials"], key=lambda trial: -trial["score"])
    tuned = {result["trial"]: result["val"][world][key] for result in summary["top"]}
    assert tuned.keys() == {trial["id"] for trial in ranked[:2]}
    assert list(tuned.values()) == sorted(tuned.values(), reverse=True)
    assert all(tuned[trial["id"]] >= trial["score"] for trial in ranked[:2])
    assert f"val {key}" in run.report.read_text()


def test_the_saved_model_is_the_epoch_that_the_metric_chose(small):
    summary = czsl.train("eva", **with_learning_rate(small), metric="open/seen", epochs=5).summary
    assert summary["best"]["val"]["open"]["seen"] == summary["trials"][0]["score"]


@pytest.mark.parametrize(("size", "trials"), [(16, 1), (24, 1), (16, 4)])
def test_a_search_over_backbones_and_sizes_records_the_winners_own(small, tmp_path, size, trials):
    """A grid starts at the given size, so that size wins a search of one trial."""
    search = {"backbone": [small["backbone"], save_clip(tmp_path / "other", seed=1)], "pictures.size": [16, 24]}
    fixed = small | {"settings": small["settings"] | {"pictures.size": size}}
    run = czsl.sweep("probe", **fixed, search=search, sampler="grid", trials=trials, epochs=1)
    summary, saved = run.summary, read_json(run.folder / "best/model.json")
    name, won = (summary["best"]["params"][key] for key in search)
    assert summary["backbone"] == {"name": name, **saved["backbone"]}
    assert (saved["config"]["backbone"], saved["backbone"]["size"]) == (name, size if trials == 1 else won)
    assert len(run.trials.groupby(list(search))) == trials


def test_a_choice_with_a_comma_survives_a_resume(small):
    prefixes = czsl.Choice("a photo, showing", "an image")
    run = czsl.sweep("csp", **small, search={"model.prefix": prefixes}, trials=1, epochs=1, sampler="random")
    assert main(["resume", str(run.folder), "--trials", "4", "--in-process"]) == 0
    assert set(run.trials["model.prefix"]) == set(prefixes.values)


def test_a_sampler_from_python_is_used_and_is_asked_for_again_on_a_resume(small):
    def sampler():
        return optuna.samplers.GridSampler({"train.learning_rate": [0.1, 0.01], "train.weight_decay": [1e-4]})

    run = czsl.sweep("probe", **small, sampler=sampler(), trials=1, epochs=1)
    assert run.config["sampler"] == "python:GridSampler"
    with pytest.raises(czsl.InputError, match=r"GridSampler.*`sampler=`"):
        czsl.resume(run, trials=5, in_process=True)
    trials = czsl.resume(run, trials=5, sampler=sampler(), in_process=True).trials
    assert sorted(trials["train.learning_rate"]) == [0.01, 0.1]


@pytest.mark.parametrize(("flag", "value"), [("metric", "hm"), ("sampler", "random"), ("scheduler", "none")])
def test_a_resume_of_an_older_run_cannot_change_how_it_selects(format_1, capsys, flag, value):
    assert main(["resume", str(format_1 / "sweep"), "--in-process", "--dry-run", f"--{flag}", value]) == 2
    assert f"{flag} was " in capsys.readouterr().err


def test_if_the_budget_lets_no_trial_finish_there_is_still_a_model_and_a_resume_finishes_it(small, caplog):
    keywords = small | {"epochs": 3, "trials": 1}
    run = czsl.sweep("scen", **keywords, time_budget=1e-6)
    assert (run.trials[["status", "epochs"]].values.tolist(), run.summary["best"]["trial"]) == ([["interrupted", 1]], 0)
    assert "no trial finished within --time-budget" in caplog.text
    resumed = czsl.resume(run, time_budget=None, in_process=True).summary
    unbroken = czsl.sweep("scen", **keywords).summary
    assert (resumed["trials"], resumed["best"]) == (unbroken["trials"], unbroken["best"])


def test_a_trial_that_the_budget_cuts_is_not_ranked_beside_a_finished_one(small, caplog):
    search = {"train.learning_rate": [1e-9, 0.1], "train.weight_decay": [0.0]}
    settings = small["settings"] | {"train.learning_rate": 1e-9}
    run = czsl.sweep("probe", **small | {"settings": settings}, search=search, sampler="grid", trials=1, epochs=3)
    summary = czsl.resume(run, trials=2, time_budget=1e-6, in_process=True).summary
    finished, cut = summary["trials"]
    assert (cut["status"], cut["score"] > finished["score"]) == ("interrupted", True)
    assert [each["trial"] for each in summary["top"]] == [0]
    assert "--time-budget has left 1 unfinished" in caplog.text


def test_if_no_trial_completes_the_unfinished_ones_that_have_an_epoch_are_ranked_beside_the_stopped():
    stopped, cut, unbegun = (
        SimpleNamespace(status=status, history=history, usable=status == "stopped")
        for status, history in (("stopped", [1]), ("interrupted", [1, 2]), ("interrupted", []))
    )
    assert _contenders([stopped, cut, unbegun]) == [cut, stopped]


def test_if_every_trial_fails_the_first_cause_is_given(small_flags, tmp_path, capsys):
    assert main(["sweep", "eva", *small_flags, "--trials", "1", "--train.learning-rate", "1e30", "--out", "run"]) == 1
    errors = capsys.readouterr().err
    assert "every trial failed. The first, trial 0, diverged: the gradients are not finite" in errors
    assert "Traceback" not in errors
    assert not (tmp_path / "run/best").exists()


def test_a_training_is_resumed_after_its_project_has_moved(small, data, tmp_path, monkeypatch, capsys):
    shutil.copytree(data, tmp_path / "old/photos")
    monkeypatch.chdir(tmp_path / "old")
    before = czsl.train("probe", **small | {"data": "photos"}, epochs=2, out="run").summary
    monkeypatch.chdir(project := (tmp_path / "old").rename(tmp_path / "new"))
    (project / "run/summary.json").unlink()
    assert main(["resume", "run", "--epochs", "3", "--dry-run"]) == 2
    assert "was 2, and is now 3" in capsys.readouterr().err
    assert main(["resume", "run", "--json", "--in-process"]) == 0
    output, errors = capsys.readouterr()
    assert "1 of 1 trials are already trained" in errors
    assert json.loads(output)["best"] == before["best"]
