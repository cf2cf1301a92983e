"""From pictures to a model to ship."""

import errno
import json
import os
import re
import shutil
import time

import numpy as np
import pytest
from PIL import Image

import czsl
from czsl_models.core.settings import Settings
from czsl_models.data.config import TableConfig
from czsl_models.data.load import load_table
from czsl_models.io.budget import OutOfTimeError
from czsl_models.io.disk import FullDiskError
from czsl_models.prompts import fixed
from czsl_models.tagging import picture_size
from czsl_models.tagging.training import first_pairs
from czsl_platform import main
from czsl_platform.execution import fitter
from czsl_platform.runs.folder import RunFolder
from czsl_platform.workflows.fit import plan as fit_plan
from czsl_platform.workflows.fit import refit as refit_workflow
from czsl_platform.workflows.fit import run as fit
from tests.catalogue import COLUMNS, product_rows, write_rows
from tests.own_model import composer
from tests.platform.commands import mlflow_runs, read_json
from tests.small import without_plots

pytestmark = pytest.mark.usefixtures("_without_mlflow_results")  # the module's fixtures still record them

MODELS = ["gda", "probe", "eva"]
GROWTH_FOLDS = 3  # which are scored after the model is trained on every picture


@pytest.fixture(scope="module")
def keywords(small_keywords):
    """No `in_process`, which `fit` chooses by itself. `test_tagging.py` has a fit with plots."""
    kept = {name: value for name, value in small_keywords.items() if name not in ("data", "in_process")}
    settings = kept["settings"] | {"pictures.size": 16, "train.batch_size": 64}
    with without_plots():
        yield kept | {"epochs": 2, "folds": 3, "settings": settings}


@pytest.fixture(scope="module")
def fitted(data, keywords, tmp_path_factory):
    return czsl.fit(data, MODELS, **keywords, out=tmp_path_factory.mktemp("fit") / "fitted")


def weights_of(run):
    return (run.folder / "best/weights.safetensors").read_bytes()


def test_the_chosen_model_has_seen_every_pair_and_remembers_its_promise(fitted, data):
    summary, saved = fitted.summary, read_json(fitted.folder / "best/model.json")
    assert [contender["model"] for contender in summary["fit"]["models"]] == MODELS
    assert summary["model"] == saved["config"]["model"]["name"]
    assert (len(saved["vocabulary"]["seen"]), saved["is_refit"], summary["fit"]["pictures"]) == (9, True, 122)
    assert saved["rules"]["expected"] == summary["expected"]
    assert all(best.seen for (best,) in fitted.model.predict([data / "1.png", data / "2.png"], top=1))


def test_a_fit_has_no_trials_and_a_model_that_trains_has_five_folds(fitted):
    folds = [len(list(fitted.folder.glob(f"folds/{number}-*"))) for number in range(len(MODELS))]
    assert (folds, len(fitted.trials)) == ([10 + 3, 5, 5], 0)
    assert len((fitted.folder / "held_out.csv").read_text().splitlines()) == 1 + 122


def test_the_report_and_mlflow_have_the_promise(fitted):
    summary = fitted.summary
    for key in ("all", "seen"):
        low, high = summary["expected"]["interval"][key]
        assert low <= summary["expected"][key] <= high
    assert f"both state and object right for {summary['expected']['all']:.1f}%" in fitted.report.read_text()
    metrics = mlflow_runs(summary["mlflow"]["tracking_uri"])[1]["fitted"].data.metrics
    assert (metrics["expected/all"], metrics["expected/labels/state"], metrics["accuracy/gda"]) == (
        summary["expected"]["all"],
        summary["expected"]["labels"]["state"]["value"],
        summary["fit"]["models"][0]["accuracy"],
    )


@pytest.mark.parametrize(
    ("phase", "call", "scored_again"),
    [("find_shots", 1, 23), ("score_fold", 5, 19), ("score_fold", 21, 3), ("calibration", 1, 10), ("ship", 1, 0)],
)
def test_a_fit_that_is_stopped_in_any_phase_repeats_no_finished_fold_and_ships_the_same_weights(
    fitted, data, keywords, tmp_path, monkeypatch, phase, call, scored_again
):
    def counting(patch, owner, name, stop_at=None):
        calls, work = [], getattr(owner, name)

        def counted(*arguments):
            calls.append(arguments)
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            return work(*arguments)

        patch.setattr(owner, name, counted)
        return calls

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        counting(patch, *((fit, "CrossValidation") if phase == "calibration" else (fitter, phase)), stop_at=call)
        czsl.fit(data, MODELS, **keywords, out=tmp_path / "run")
    scored = counting(monkeypatch, fitter, "score_fold")
    resumed = czsl.resume(tmp_path / "run")
    assert len(scored) == scored_again + GROWTH_FOLDS
    assert weights_of(resumed) == weights_of(fitted)
    assert resumed.summary["fit"]["models"] == fitted.summary["fit"]["models"]


def test_a_damaged_fold_is_computed_again(fitted, tmp_path, caplog):
    copy = RunFolder(shutil.copytree(fitted.folder, tmp_path / "copy"))
    copy.remove("summary.json")
    copy.put("folds/0-3.safetensors", (copy.path / "folds/0-4.safetensors").read_bytes())
    with caplog.at_level("INFO"):
        assert czsl.resume(copy.path).summary["fit"]["models"] == fitted.summary["fit"]["models"]
    assert re.findall(r"Cross-validating (\w+: \d+)", caplog.text) == ["gda: 1"]


@pytest.mark.parametrize("change", [{"split_seed": 5}, {"folds": 4}, {"epochs": 3}, {"new_share": 0.5}])
def test_a_fit_is_not_carried_on_with_other_folds_or_settings(fitted, change):
    with pytest.raises(czsl.InputError, match=f"{next(iter(change))} was"):
        czsl.resume(fitted, **change, dry_run=True)


@pytest.mark.parametrize("keyword", ["seeds", "metric", "unseen_share", "trials"])
def test_a_setting_of_experiments_is_refused(data, keywords, keyword):
    with pytest.raises(czsl.InputError, match=f"there is no key '{keyword}'"):
        czsl.fit(data, **keywords, **{keyword: 2}, dry_run=True)


def test_the_help_has_a_models_settings_only_if_it_is_named(capsys):
    assert main(["fit", "--help"]) == 0
    plain = capsys.readouterr().out
    assert main(["fit", "photos", "eva", "--help"]) == 0
    named = capsys.readouterr().out
    assert plain.index("--label") < plain.index("--backbone") < plain.index("--address")
    for flag in ("--model.rank", "--train.learning-rate", "--epochs"):
        assert (flag in plain, flag in named) == (False, True)
    assert not any(flag in named for flag in ("--seeds", "--metric", "--recipe", "--word-vectors", "--seen-share"))


@pytest.mark.parametrize(
    ("side", "most", "has_gpu", "size"),
    [(200, 9, False, 224), (100, 9, False, 144), (200, 3, False, 144), (9, 3, True, 224)],
)
def test_the_size_is_the_backbones_own_unless_a_cpu_has_small_or_very_many_pictures(
    tmp_path, monkeypatch, caplog, side, most, has_gpu, size
):
    rows = [[tmp_path / f"{number}.png", "ab"[number % 2]] for number in range(4)]
    for number, (path, _) in enumerate(rows):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(8, side, 3), dtype=np.uint8)).save(path)
    table = load_table(TableConfig(data=str(write_rows(tmp_path / "labels.csv", rows, ("path", "label")))))
    settings = Settings.parse({"model": {"name": "gda"}, "backbone": "resnet18.a1_in1k"})
    monkeypatch.setattr(picture_size, "MANY_PICTURES", most)
    with caplog.at_level("INFO"):
        model = picture_size.build_at_default_size(settings, table.pictures, first_pairs(table)[1], has_gpu)
    assert model.resize.size == size
    assert ("minutes" in caplog.text) == (most == 3 and not has_gpu)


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


@pytest.mark.parametrize(("has_gpu", "models"), [(False, ["stack", "gda"]), (True, ["stack", "gda", "eva"])])
def test_the_default_models_depend_on_the_gpu(data, keywords, monkeypatch, has_gpu, models):
    monkeypatch.setattr("czsl_platform.execution.pool.LocalPool.has_gpu", lambda *_: has_gpu)
    assert list(czsl.fit(data, **keywords, dry_run=True).config["models"]) == models


def test_a_resume_trains_nothing_again(fitted, tmp_path, capsys):
    copy = shutil.copytree(fitted.folder, tmp_path / "copy")
    assert main(["resume", str(copy), "--json"]) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["expected"] == fitted.summary["expected"]
    assert "in this process" in errors
    assert "on all 122 pictures" not in errors
    assert "Cross-validating" not in errors


def test_if_a_model_fails_or_has_no_time_the_rest_stand_and_a_resume_adds_it(data, keywords, tmp_path, monkeypatch):
    class Unbuildable(composer()):
        def __init__(self, *arguments):
            raise ValueError("no such weights")

    class Faulty(composer()):
        def forward(self, batch):
            raise ValueError("a bug")

    with monkeypatch.context() as patch:
        patch.setattr(fit, "_encode_for_first_model", lambda *_: None)  # which would refuse such a budget
        run = czsl.fit(data, [Unbuildable, "gda", "probe", Faulty], **keywords, time_budget=1e-3, out=tmp_path / "run")
    reasons = list(run.summary["fit"]["left_out"].values())
    assert (run.summary["model"], reasons) == ("gda", ["no such weights", fit.NO_TIME, fit.NO_TIME])
    summary = czsl.resume(run, time_budget=None, tracking_uri=keywords["tracking_uri"]).summary
    assert [contender["model"] for contender in summary["fit"]["models"]] == ["gda", "probe"]
    assert "ValueError: a bug" in next(iter(summary["fit"]["left_out"].values()))


def test_a_model_whose_inputs_or_refit_fail_costs_only_itself(fitted, data, keywords, tmp_path, monkeypatch, capsys):
    class NoInputs(composer()):
        def inputs(self, split):
            raise ValueError("no inputs")

    def ship(settings, *arguments, ship=fitter.ship):
        assert settings.model.name != "gda", "no refit"
        return ship(settings, *arguments)

    monkeypatch.setattr(fitter, "ship", ship)
    run = czsl.fit(data, [NoInputs, "gda", "probe"], **keywords, out=tmp_path / "run")
    first, second = run.summary["fit"]["left_out"].values()
    assert (run.summary["model"], "ValueError: no inputs" in first, "its refit failed" in second) == (
        "probe",
        True,
        True,
    )
    assert main(["report", str(run.folder), str(fitted.folder), "--out", str(tmp_path / "both.html")]) == 0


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


def test_a_model_that_the_budget_cuts_is_not_ranked_and_a_resume_finishes_it(
    fitted, data, keywords, tmp_path, monkeypatch
):
    def score_fold(variants, *arguments, score_fold=fitter.score_fold):
        if variants[0].model.name == "probe" and (tmp_path / "run/folds/1-1.safetensors").exists():
            raise OutOfTimeError
        return score_fold(variants, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fitter, "score_fold", score_fold)
        run = czsl.fit(data, ["gda", "probe"], **keywords, out=tmp_path / "run")
    assert [contender["model"] for contender in run.summary["fit"]["models"]] == ["gda"]
    assert run.summary["fit"]["left_out"] == {"probe": fit.NO_TIME}
    resumed, unbroken = (each.summary["fit"]["models"][1]["accuracy"] for each in (czsl.resume(run), fitted))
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


def test_data_too_small_for_folds_gets_a_model_and_no_promise(data, small_flags, tmp_path, capsys):
    (tmp_path / "two.csv").write_text(f"path,state,object\n{data}/1.png,red,stripes\n{data}/5.png,blue,bars\n")
    assert main(["fit", "two.csv", *small_flags[3:], "--out", "run"]) == 0
    assert "could not be estimated" in capsys.readouterr().out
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

    monkeypatch.setattr("czsl_models.output_locks.WAIT_SECONDS", 0)
    monkeypatch.setattr(refit_workflow, "ship", with_a_rival)
    assert czsl.refit(run, out="shipped").states
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs", "shipped"]


def test_a_config_files_in_process_holds_on_a_cluster(data, keywords, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(fit_plan, "_needs_ray", lambda config: True)
    (tmp_path / "mine.yaml").write_text("in_process: true")
    with caplog.at_level("INFO"):
        czsl.fit(data, ["gda"], **keywords, config=tmp_path / "mine.yaml", dry_run=True)
    assert "training in this process" in caplog.text
