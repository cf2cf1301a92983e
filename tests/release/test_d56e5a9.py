"""What the release d56e5a9 stored still opens. `README.md` says how it was made."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import czsl
from czsl_models.io.files import pack
from tests.release.commands import IN_PROCESS, assert_holds, json_of, output_of, read_json
from tests.release.stored import MADE_IN, unpack

STORED = Path(__file__).with_name("d56e5a9")
EXPECTED = read_json(STORED / "expected.json")
FINISHED = ("fit", "comparison", "training", "cut")


@pytest.fixture(autouse=True)
def _in_the_project(tmp_path, monkeypatch, small_keywords):
    unpack(STORED / "stored.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", small_keywords["tracking_uri"])


@pytest.mark.parametrize("model", EXPECTED["probabilities"])
def test_a_model_gives_its_probabilities(model):
    for picture, expected in EXPECTED["probabilities"][model].items():
        (found,) = czsl.load(model).predict([f"data/{picture}"], 9, "open")
        assert {f"{each.state} {each.object}": each.probability for each in found} == pytest.approx(expected, abs=1e-4)


def test_finished_runs_open_whole_and_reading_changes_nothing():
    before = pack(Path("runs"))
    for name in FINISHED:
        stored = read_json(Path("runs", name, "summary.json"))
        del stored["checksum"], stored["format_version"]
        assert_holds(czsl.open_run(f"runs/{name}").summary, stored)
    assert "leads the table" in output_of("report", "runs/fit", "runs/comparison")
    output_of("report", *(f"runs/{name}" for name in FINISHED))
    assert pack(Path("runs")) == before


def test_each_trial_gets_the_row_fold_and_seed_that_its_number_stood_for():
    trials = czsl.open_run("runs/comparison").trials[["row", "fold", "seed"]].values.tolist()
    assert trials == [[row, fold, seed] for seed in (0, 1) for fold in range(3) for row in ("probe", "gda")]


@pytest.mark.parametrize("name", ["fit", "comparison"])
def test_a_resume_trains_nothing_ends_the_same_and_leaves_todays_format(name, capsys):
    folder = Path("runs", name)
    before, summary = read_json(folder / "summary.json"), json_of("resume", folder, *IN_PROCESS)
    for key in before.keys() & {"rows", "selected", "model", "expected", "fit"}:
        assert_holds(summary[key], before[key])
    assert " started" not in capsys.readouterr().err
    assert (read_json(folder / "spec.json")["kind"], (folder / "study.json").exists()) == (before["study"], False)
    assert czsl.open_run(folder).summary == summary


def test_an_interrupted_sweep_ends_as_its_own_release_ended_it(capsys):
    text = json.dumps(EXPECTED["resumed"]).replace(MADE_IN, str(Path.cwd()))
    expected = json.loads(text, object_hook=lambda keys: {key: keys[key] for key in keys.keys() - {"seen_temperature"}})
    assert_holds(json_of("resume", "runs/interrupted", *IN_PROCESS), expected)
    assert "trial 1 goes on after epoch 3" in capsys.readouterr().err


def test_a_fit_that_the_budget_stopped_is_finished_by_todays_rules():
    summary = json_of("resume", "runs/cut", *IN_PROCESS)
    models = [contender["model"] for contender in summary["fit"]["models"]]
    assert sorted(models) == sorted(row["label"] for row in EXPECTED["uncut"]["rows"])
    assert (summary["fit"]["left_out"], summary["expected"]["all"] > 0) == ({}, True)


def test_a_training_is_refitted_to_the_weights_that_it_had():
    czsl.refit("runs/training", out="again")
    again, stored = (load_file(f"{name}/weights.safetensors") for name in ("again", "refit"))
    torch.testing.assert_close({name: again[name] for name in stored}, stored, atol=1e-4, rtol=1e-3)


def test_a_fits_model_has_no_thresholds_until_it_is_refitted(capsys):
    output_of("predict", "runs/fit/best", "data/1.png", "--precision", 0.9, code=2)
    assert "czsl refit RUN" in capsys.readouterr().err
    (item,) = json_of("predict", "runs/fit/best", "data/1.png")
    assert (item["unfamiliar"], list(item["labels"])) == (None, ["state", "object"])
    assert czsl.refit("runs/fit").tag(["data/1.png"], precision=0.5)["accepted"].all()


def test_a_resume_refuses_other_settings(capsys):
    output_of("resume", "runs/comparison", "--folds", 4, "--dry-run", *IN_PROCESS, code=2)
    assert "folds was 3, and is now 4" in capsys.readouterr().err


def test_a_comparison_is_carried_on_without_the_defaults_that_eva_has_gained():
    words = ["compare", "eva", "gda", "--data", "data", "--backbone", "clip", "--seeds", 1, "--epochs", 1, *IN_PROCESS]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("czsl_models.eva.EvaConfig.defaults", {})
        output_of(*words, "--out", "runs/earlier")
    output_of(*words, "--out", "runs/earlier", "--dry-run")
    output_of("resume", "runs/earlier", "--dry-run", *IN_PROCESS)
    output_of(*words, "--out", "runs/earlier", "--dry-run", "--model.middle-blocks", 5, code=2)
