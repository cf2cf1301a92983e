"""What the release 4c7f3cc stored still opens. `README.md` says how it was made."""

import json
import shlex
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest

import czsl
from czsl_models.inference.export_check import open_session, run_file
from czsl_models.io.files import pack
from tests.release.commands import IN_PROCESS, assert_holds, json_of, output_of, read_json
from tests.release.stored import unpack

STORED = Path(__file__).with_name("4c7f3cc")
EXPECTED = read_json(STORED / "expected.json")
TAGS = EXPECTED["tags"]
TAGGED = [item["path"] for item in TAGS]
FINISHED = ("runs/fit", "runs/training")


@pytest.fixture(autouse=True)
def _in_the_project(tmp_path, monkeypatch, small):
    unpack(STORED / "stored.zip", tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", small["tracking_uri"])


def command_of(run):
    return shlex.split(read_json(Path(run, "run.json"))["commands"][0])[1:]


def last_losses(run):
    return [read_json(path)["history"][-1]["losses"] for path in sorted(Path(run).glob("trials/*/trial.json"))]


@pytest.mark.parametrize("model", EXPECTED["probabilities"])
def test_a_model_gives_its_probabilities(model):
    predictor = czsl.load(model)
    for picture, expected in EXPECTED["probabilities"][model].items():
        (pairs,) = predictor.predict([picture], 9, "open")
        assert {f"{pair.state} {pair.object}": pair.probability for pair in pairs} == pytest.approx(expected, abs=1e-4)


def test_a_fits_model_gives_its_labels_and_accepts_and_flags_the_same_pictures():
    """But for the tone of dots, which no row gives. 4c7f3cc invented one, and added it to each tone's probability."""
    items, expected = json_of("predict", "runs/fit/best", *TAGGED, "--precision", 0.8, "--top", 2), deepcopy(TAGS)
    for item, labels in zip(items, (item["labels"] for item in expected), strict=True):
        if labels["pattern"]["name"] == "dots":
            labels["tone"] = {"name": None, "probability": 0.0, "accepted": False}
        else:
            removed = labels["tone"].pop("probability") - item["labels"]["tone"]["probability"]
            assert -1e-3 < removed < 1e-3 + 1 - labels["pattern"]["probability"]
    assert_holds(items, expected)
    model = czsl.load("runs/fit/best")
    tags = model.tag(pictures=TAGGED, precision=0.8, candidates=None, path_column=None)
    assert tags["colour"].tolist() == [item["labels"]["colour"]["name"] for item in TAGS]
    assert tags["unfamiliar"].tolist() == [item["unfamiliar"] for item in TAGS]
    assert model.embed(pictures=TAGGED).shape == (len(TAGGED), 24)


def test_an_export_has_the_outputs_and_the_metadata_that_it_had(capsys):
    printed = json_of("export", "runs/fit/best", "--out", "again.onnx", "--precision", 0.8)
    assert {"files", "bytes", "pairs", "difference"} <= printed.keys()
    assert "features of single training pictures" in capsys.readouterr().err
    files = Path("fit.onnx"), Path("again.onnx")
    pixels = np.stack(list(map(czsl.load("runs/fit/best").pixels, TAGGED)))
    stored, again = (run_file(file, [pixels]) for file in files)
    assert list(again)[: len(stored)] == list(stored)
    of_dots = stored["label_2"][:, 1:2]
    tones = np.where(of_dots > 0.5, 0, stored.pop("label_1"))
    assert (np.abs(again["label_1"] - tones) < 1e-3 + of_dots * (of_dots < 0.5)).all()  # as in the test above
    for name, output in stored.items():
        np.testing.assert_allclose(again[name].astype(float), output, atol=1e-3)
    stored, again = (json.loads(open_session(file).get_modelmeta().custom_metadata_map["czsl"]) for file in files)
    del stored["czsl_version"]
    assert_holds(again, stored)


def test_finished_runs_open_whole_and_reading_changes_nothing():
    before = pack(Path("runs"))
    for run in FINISHED:
        stored = read_json(Path(run, "summary.json"))
        del stored["checksum"], stored["format_version"]
        assert_holds(czsl.open_run(run).summary, stored)
    output_of("report", *FINISHED)
    assert pack(Path("runs")) == before


def test_a_resume_of_a_finished_fit_keeps_its_model_and_its_promise():
    before, model = read_json(Path("runs/fit/summary.json")), pack(Path("runs/fit/best"))
    assert_holds(json_of("resume", "runs/fit", *IN_PROCESS)["expected"], before["expected"])
    assert pack(Path("runs/fit/best")) == model


def test_an_interrupted_training_ends_as_its_own_release_ended_it(capsys):
    summary = json_of("resume", "runs/interrupted", *IN_PROCESS)
    assert_holds({"summary": summary, "losses": last_losses("runs/interrupted")}, EXPECTED["resumed"])
    assert "trial 0 goes on after epoch 40" in capsys.readouterr().err


def test_repeating_an_interrupted_comparison_ends_it_as_its_own_release_did(capsys):
    summary = json_of(*command_of("runs/comparison"))
    assert_holds({"summary": summary, "losses": last_losses("runs/comparison")}, EXPECTED["compared"])
    assert "trial 1 goes on after epoch 7" in capsys.readouterr().err


def test_repeating_a_comparison_on_the_demo_keeps_its_default_backbones_and_schedules():
    stored = read_json(Path("runs/demo/spec.json"))["config"]["models"]
    assert_holds(json_of(*command_of("runs/demo"), "--dry-run")["models"], stored)
