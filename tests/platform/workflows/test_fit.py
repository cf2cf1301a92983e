"""From pictures to a model to ship."""

import errno
import json
import os
import re
import shutil
import time

import pytest

import czsl
from czsl_models.core.tagging_results import CrossValidation
from czsl_models.io.disk import FullDiskError
from czsl_models.prompts import fixed
from czsl_platform import main
from czsl_platform.execution import evaluator
from czsl_platform.report.finished_run import FinishedRun
from czsl_platform.runs.folder import RunFolder
from czsl_platform.search.recorder import TrialRecorder
from czsl_platform.workflows import fit, launch
from czsl_platform.workflows import refit as refit_workflow
from czsl_platform.workflows.promise import contenders
from tests.catalogue import COLUMNS, product_rows, write_rows
from tests.own_model import composer
from tests.platform.commands import mlflow_runs, read_json

MODELS = ["gda", "probe", "eva"]


@pytest.fixture(scope="module")
def keywords(small_keywords):
    """No `in_process`, which `fit` chooses by itself."""
    own = {name: value for name, value in small_keywords.items() if name not in ("data", "in_process")}
    return own | {"epochs": 2, "folds": 3, "settings": own["settings"] | {"pictures.size": 16}}


@pytest.fixture(scope="module")
def fitted(data, keywords, tmp_path_factory):
    return czsl.fit(data, MODELS, **keywords, out=tmp_path_factory.mktemp("fit") / "fitted")


def test_the_chosen_model_has_seen_every_pair_and_has_the_rules_that_the_folds_found(fitted, data):
    summary, saved = fitted.summary, read_json(fitted.folder / "best/model.json")
    assert sorted(row["label"] for row in summary["rows"]) == sorted(MODELS)
    assert summary["model"] == saved["config"]["model"]["name"]
    assert (len(saved["vocabulary"]["seen"]), saved["is_refit"], summary["fit"]["pictures"]) == (9, True, 122)
    (validation,) = map(read_json, fitted.folder.glob(f"validation/{MODELS.index(summary['model'])}-*.json"))
    assert (saved["rules"], summary["expected"]["all"]) == (validation["rules"], validation["forecast"]["all"]["value"])
    assert all(best.seen for (best,) in fitted.model.predict([data / "1.png", data / "2.png"], top=1))


def test_the_report_opens_with_the_promise_and_the_shipped_model_and_folds_the_rest_away(fitted):
    summary, (opening, folded) = fitted.summary, fitted.report.read_text().split("<details><summary>For researchers")
    for key in ("all", "seen", "unseen"):
        low, high = summary["expected"]["interval"][key]
        assert low <= summary["expected"][key] <= high
    banner = opening.partition('class="headline">')[2].partition("</p>")[0]
    assert banner.startswith(
        f"Expect czsl predict to get both state and object right for {summary['expected']['all']:.1f}%"
    )
    assert banner.endswith(f"The model is {summary['model']}.")
    assert all(text in opening for text in ("no test of its own", "Confidence against accuracy"))
    assert ("auc_exact" in opening, "auc_exact" in folded) == (False, True)
    run = FinishedRun.read(RunFolder(fitted.folder), "")
    assert [run.trial_name(trial) for trial in run.trials[:2]] == ["gda, fold 0", "probe, fold 0"]
    metrics = mlflow_runs(summary["mlflow"]["tracking_uri"])[1]["fitted"].data.metrics
    assert (metrics["expected/all"], metrics["accuracy/gda"]) == (
        summary["expected"]["all"],
        summary["fit"]["models"][0]["accuracy"],
    )


def test_shots_of_one_thing_do_not_inflate_the_promise_of_a_fit_or_a_refit(keywords, tmp_path, capsys):
    """The labels are random, so only a model that has seen another shot can do better than chance."""
    table = write_rows(tmp_path / "labels.csv", product_rows(tmp_path, 60))
    run = czsl.fit(table, ["gda"], **keywords | {"folds": None}, **COLUMNS, out=tmp_path / "run")
    expected = run.summary["expected"]
    assert (expected["shots"], expected["beats_commonest"]) == (180, False)
    assert expected["things"] == pytest.approx(60, abs=2)
    assert run.summary["fit"]["models"][0]["accuracy"] == pytest.approx(expected["all"])
    assert expected["all"] < 25
    assert expected["labels"]["Colour"]["commonest"] > 100 / 3
    assert main(["refit", str(run.folder)]) == 0
    for text in (capsys.readouterr().out, run.report.read_text()):
        assert f"180 pictures look like repeated shots of {expected['things']} things" in text
        assert f"pair gets {expected['commonest']['all']:.1f}%, and the model is not clearly better" in text


def test_a_resume_that_has_to_find_the_shots_keeps_no_results_of_other_folds(fitted, tmp_path):
    copy = RunFolder(shutil.copytree(fitted.folder, tmp_path / "copy"))
    for name in ("shots.json", "summary.json"):
        copy.remove(name)
    stored = copy.read_record("validation/0-1.json", CrossValidation)
    copy.write("validation/0-1.json", stored.model_copy(update={"hits": [0, 0], "weights": [1, 1]}))
    assert czsl.resume(copy.path).summary["fit"]["models"] == fitted.summary["fit"]["models"]


def test_a_model_is_behind_only_if_it_is_clearly_so(fitted):
    own = CrossValidation.model_validate(read_json(fitted.folder / "validation/0-1.json"))
    wrong = {"a": 20, "b": 1, "c": 0}
    found = contenders(
        {
            name: own.model_copy(update={"hits": [0] * n + [1] * (100 - n), "weights": [1] * 100})
            for name, n in wrong.items()
        }
    )
    assert [(each.accuracy, each.behind_best.verdict) for each in found] == [
        (80, "behind"),
        (99, "level"),
        (100, "best"),
    ]


@pytest.mark.parametrize(("has_gpu", "models"), [(False, ["stack", "gda"]), (True, ["stack", "gda", "eva"])])
def test_the_default_models_depend_on_the_gpu(data, keywords, monkeypatch, has_gpu, models):
    monkeypatch.setattr("czsl_platform.execution.executor.InProcessExecutor.has_gpu", lambda *_: has_gpu)
    assert list(czsl.fit(data, **keywords, dry_run=True).config["models"]) == models


def test_a_resume_trains_nothing_again_and_a_refit_says_that_it_has_no_test(fitted, data, tmp_path, capsys):
    copy = shutil.copytree(fitted.folder, tmp_path / "copy")
    assert main(["resume", str(copy), "--json"]) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["expected"] == fitted.summary["expected"]
    assert "in this process" in errors
    assert " started" not in errors
    assert "on all 122 pictures" not in errors
    assert "Cross-validating" not in errors
    assert main(["evaluate", str(copy / "best"), "--data", str(data), "--split", "all"]) == 0
    assert "no test of its own" in capsys.readouterr().err


def test_if_a_model_fails_or_has_no_time_the_rest_stand_and_a_resume_adds_it(data, keywords, tmp_path, monkeypatch):
    class Unbuildable(composer()):
        def __init__(self, *arguments):
            raise ValueError("no such weights")

    class Faulty(composer()):
        def forward(self, batch):
            raise ValueError("a bug")

    with monkeypatch.context() as patch:
        patch.setattr(fit, "_fill_first_caches", lambda *_: None)  # which would refuse such a budget
        run = czsl.fit(data, [Unbuildable, "gda", "probe", Faulty], **keywords, time_budget=1e-3, out=tmp_path / "run")
    reasons = list(run.summary["fit"]["left_out"].values())
    assert (run.summary["model"], reasons) == ("gda", ["no such weights", fit.NO_TIME, fit.NO_TIME])
    summary = czsl.resume(run, time_budget=None, tracking_uri=keywords["tracking_uri"]).summary
    assert sorted(row["label"] for row in summary["rows"]) == ["gda", "probe"]
    assert "ValueError: a bug" in next(iter(summary["fit"]["left_out"].values()))


def test_a_model_whose_inputs_or_refit_fail_costs_only_itself(fitted, data, keywords, tmp_path, monkeypatch, capsys):
    class NoInputs(composer()):
        def inputs(self, split):
            raise ValueError("no inputs")

    def ship(settings, *arguments, ship=evaluator.ship):
        assert settings.model.name != "gda", "no refit"
        return ship(settings, *arguments)

    monkeypatch.setattr(evaluator, "ship", ship)
    run = czsl.fit(data, [NoInputs, "gda", "probe"], **keywords, out=tmp_path / "run")
    first, second = run.summary["fit"]["left_out"].values()
    assert (run.summary["model"], "ValueError: no inputs" in first, "its refit failed" in second) == (
        "probe",
        True,
        True,
    )
    assert main(["report", str(run.folder), str(fitted.folder), "--out", str(tmp_path / "both.html")]) == 0
    lines = [
        line.split(": probe")[1].split()
        for line in capsys.readouterr().out.splitlines()
        if re.match(r" \w+: probe ", line)
    ]
    assert lines[0][1:4] == lines[1][1:4]


def test_a_full_disk_stops_the_fit_and_drops_no_model(data, keywords, tmp_path):
    class OnAFullDisk(composer()):
        def inputs(self, split):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(FullDiskError):
        czsl.fit(data, [OnAFullDisk, "gda"], **keywords, out=tmp_path / "run")


def test_a_budget_that_is_too_short_says_the_least_and_leaves_no_run(data, keywords, tmp_path):
    with pytest.raises(czsl.InputError, match=r"too short for any model. The least is about \d+0 seconds"):
        czsl.fit(data, **keywords, time_budget=0.5, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("fold", [1, 2], ids=["a middle fold", "the last fold"])
def test_a_fold_that_the_budget_cuts_is_not_ranked_and_a_resume_finishes_it(
    fitted, data, keywords, tmp_path, monkeypatch, caplog, fold
):
    def is_out_of_time(recorder):
        return any((each.spec.row, each.spec.fold) == ("probe", fold) for each in recorder.trials.values())

    with monkeypatch.context() as patch:
        patch.setattr(TrialRecorder, "_is_out_of_time", is_out_of_time)
        run = czsl.fit(data, ["gda", "probe"], **keywords, out=tmp_path / "run")
    assert run.trials.query("row == 'probe'")[["status", "epochs"]].values.tolist()[fold:] == [["interrupted", 1]]
    assert [row["label"] for row in run.summary["rows"]] == ["gda"]
    assert f"probe is left out: {fit.NO_TIME}" in caplog.text
    resumed, unbroken = (
        {row["label"]: row["test"] for row in each.summary["rows"]}["probe"] for each in (czsl.resume(run), fitted)
    )
    assert (resumed, run.summary["fit"]["left_out"]) == (unbroken, {})


def test_prompts_count_against_the_budget(data, siglip, keywords, tmp_path, monkeypatch):
    """Each chunk of prompts takes an hour, by a clock that the test moves."""
    hours, now, encode = [], time.monotonic, fixed._encode
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("czsl_models.data.store.SHARD_ROWS", 1)
    monkeypatch.setattr(fixed, "_encode", lambda *arguments: hours.append(1) or encode(*arguments))
    monkeypatch.setattr(time, "monotonic", lambda: now() + 3600 * len(hours))
    with pytest.raises(czsl.InputError, match=r"too short for any model. The least is about 405\d\d seconds"):
        czsl.fit(data, ["zero-shot"], **keywords | {"backbone": siglip}, time_budget=5 * 3600, out=tmp_path / "run")
    assert len(hours) == 1  # of 9


def test_an_enormous_number_of_folds_is_capped_before_any_trial_is_made(data, keywords):
    assert czsl.fit(data, **keywords | {"folds": 10**12}, dry_run=True).config["folds"] == 9


def test_data_too_small_for_folds_gets_a_model_and_no_promise(data, small_flags, tmp_path, capsys):
    (tmp_path / "two.csv").write_text(f"path,state,object\n{data}/1.png,red,stripes\n{data}/5.png,blue,bars\n")
    assert main(["fit", "two.csv", *small_flags[3:], "--out", "run"]) == 0
    output, errors = capsys.readouterr()
    assert "could not be estimated" in output
    assert "Pictures: 144 px, since training is on the CPU" in errors
    assert read_json(tmp_path / "run/summary.json")["expected"]["seen"] is None
    assert "could not be estimated" in czsl.open_run("run").report.read_text()
    ((best,),) = czsl.load("run/best").predict([data / "5.png"], top=1)
    assert (best.state, best.object) == ("blue", "bars")


def test_a_sweeps_winner_is_refitted_beside_it(small, data, capsys):
    run = czsl.train("probe", **small, epochs=5)
    before = (run.folder / "best/weights.safetensors").read_bytes()
    assert main(["refit", str(run.folder)]) == 0
    assert "no test of its own" in capsys.readouterr().out
    saved = read_json(run.folder / "refit/model.json")
    assert (len(saved["vocabulary"]["seen"]), saved["config"]["epochs"]) == (9, run.summary["trials"][0]["best_epoch"])
    with pytest.raises(czsl.InputError, match="no thresholds for a precision"):
        run.model.tag([data / "1.png"], precision=0.9)
    assert czsl.load(run.folder / "refit").tag([data / "1.png"], precision=0.01)["accepted"].all()
    assert (run.folder / "best/weights.safetensors").read_bytes() == before
    assert czsl.refit(run, out="other").predict([data / "1.png"]) == czsl.load(run.folder / "refit").predict(
        [data / "1.png"]
    )
    with pytest.raises(czsl.InputError, match="overwrites nothing"):
        czsl.refit(run, out="other")


def test_of_two_refits_with_one_out_only_the_first_saves(small, monkeypatch, tmp_path):
    run, train = czsl.train("gda", **small), refit_workflow.ship

    def with_a_rival(*arguments):
        with pytest.raises(czsl.InputError, match="another command is writing"):
            czsl.refit(run, out="shipped")
        return train(*arguments)

    monkeypatch.setattr("czsl_models.outputs.WAIT_SECONDS", 0)
    monkeypatch.setattr(refit_workflow, "ship", with_a_rival)
    assert czsl.refit(run, out="shipped").states
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs", "shipped"]


def test_a_config_files_in_process_holds_on_a_cluster(data, keywords, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(launch, "_needs_ray", lambda config: True)
    (tmp_path / "mine.yaml").write_text("in_process: true")
    with caplog.at_level("INFO"):
        czsl.fit(data, ["gda"], **keywords, config=tmp_path / "mine.yaml", dry_run=True)
    assert "training in this process" in caplog.text
