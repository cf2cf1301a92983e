"""What the release 8d9bf29 stored still opens. `tests/format_1/README.md` says how it was made."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import mlflow
import pandas as pd
import pytest
from torch.optim import Adam
from torch.optim.optimizer import register_optimizer_step_post_hook

import czsl_models
from tests.release.commands import IN_PROCESS, assert_holds, json_of, output_of, read_json

STEPS_PER_EPOCH = 6  # 42 pictures in batches of 8
EVA_SUBCLASS = """
from czsl_models.eva import EvaConfig
from czsl_models.eva.network import Eva

class OwnEva(Eva):
    config_class = EvaConfig
"""
SERVE = """
import json, sys
import mlflow, pandas as pd

model = mlflow.pyfunc.load_model(sys.argv[1])
pictures = pd.DataFrame({"image": [open(path, "rb").read() for path in sys.argv[2:]]})
answers = model.predict(pictures, params={"top": 9, "world": "open"})
print(json.dumps({"code": sys.modules["czsl_models"].__file__, "predictions": list(answers["predictions"])}))
"""


@pytest.fixture(autouse=True)
def _in_the_folder(format_1, monkeypatch):
    """Loading a model of one's own, or a logged one, adds to the import path."""
    monkeypatch.chdir(format_1)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def steps():
    """A list that grows with each step of Adam."""
    taken = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: taken.extend([1] * isinstance(optimizer, Adam))):
        yield taken


@pytest.fixture
def logged_model(format_1):
    shutil.unpack_archive(format_1 / "logged/model.zip", format_1 / "logged/model")
    for name in ("MLmodel", "artifacts/saved/model.json"):
        path = format_1 / "logged/model" / name
        path.write_bytes(path.read_bytes().replace(b"{HERE}", bytes(format_1)))
    return format_1 / "logged/model"


@pytest.fixture
def interrupted_store(format_1):
    """A client of the interrupted sweep's MLflow store."""
    folder = format_1 / "interrupted"
    shutil.unpack_archive(folder / "mlflow.zip", folder)
    with closing(sqlite3.connect(folder / "mlflow.db")) as store, store:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri"), ("params", "value")):
            store.execute(f"UPDATE {table} SET {column} = replace({column}, '{{HERE}}', ?)", [str(format_1)])
    return mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")


def assert_probabilities(found, expected):
    """`found` has a list of predictions for each picture, as JSON has them."""
    for predictions, chances in zip(found, expected.values(), strict=True):
        by_pair = {f"{each['state']} {each['object']}": each["probability"] for each in predictions}
        assert by_pair == pytest.approx(chances, abs=1e-4)


def predict(model, expected, world):
    entries = json_of("predict", model, *(f"data/{name}" for name in expected), "--top", 9, "--world", world)
    return [entry["predictions"] for entry in entries]


def losses(trial_folder):
    return [epoch["losses"] for epoch in read_json(trial_folder / "trial.json")["history"]]


def assert_recorded_once(summary):
    """MLflow has the sweep as finished, with each trial once and each of its epochs once."""
    client, place = mlflow.MlflowClient(summary["mlflow"]["tracking_uri"]), summary["mlflow"]
    runs = client.search_runs([place["experiment_id"]])
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert [run.info.run_id for run in runs if "mlflow.parentRunId" not in run.data.tags] == [place["run_id"]]
    children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == place["run_id"]]
    curves = [client.get_metric_history(run.info.run_id, "val/auc_exact") for run in children]
    epochs = [list(range(1, trial["epochs"] + 1)) for trial in summary["trials"]]
    assert sorted(sorted(point.step for point in curve) for curve in curves) == sorted(epochs)


def test_a_model_gives_its_probabilities_without_its_run_or_data(format_1):
    expected = read_json(format_1 / "expected.json")
    pictures = [(format_1 / "data" / name).read_bytes() for name in expected]
    shutil.move(format_1 / "sweep/best", format_1 / "moved")
    for name in ("sweep", "data"):
        shutil.rmtree(format_1 / name)
    found = czsl_models.load(format_1 / "moved").predict(pictures, 9, "open")
    for predictions, chances in zip(found, expected.values(), strict=True):
        assert {f"{p.state} {p.object}": p.probability for p in predictions} == pytest.approx(chances, abs=1e-4)


@pytest.mark.parametrize("model", ["scen", "csp", "own"])
def test_every_kind_of_model_gives_its_probabilities_in_every_world(format_1, model):
    shutil.copy("models/own_composer.py.txt", "own_composer.py")
    for world, expected in read_json(format_1 / "models/expected.json")[model].items():
        assert_probabilities(predict(f"models/{model}", expected, world), expected)


def test_a_subclass_of_eva_takes_its_weights(format_1):
    (format_1 / "own_eva.py").write_text(EVA_SUBCLASS)
    description = format_1 / "sweep/best/model.json"
    description.write_text(description.read_text().replace('"name": "eva"', '"name": "own_eva:OwnEva"'))
    expected = read_json(format_1 / "expected.json")
    assert_probabilities(predict("sweep/best", expected, "open"), expected)
    assert "own_eva" in sys.modules


@pytest.mark.parametrize("world", ["closed", "open", "feasible"])
def test_a_model_and_its_split_give_the_summarys_metrics(format_1, world):
    found = json_of("evaluate", "sweep/best", "--data", "sweep/split.csv", "--world", world)
    stored = read_json(format_1 / "sweep/summary.json")["best"]["test"][world]
    at_saved_bias = stored.pop("at_saved_bias")
    assert {key: found["at_saved_bias"][key] for key in at_saved_bias} == pytest.approx(at_saved_bias)
    assert {key: found[key] for key in stored} == pytest.approx(stored, abs=1e-3)


def test_a_logged_model_runs_on_todays_code(format_1, logged_model):
    expected = read_json(format_1 / "logged/expected.json")
    pictures = [*((format_1 / "data" / name).read_bytes() for name in expected), b"no picture"]
    model = mlflow.pyfunc.load_model(str(logged_model))
    answers = model.predict(pd.DataFrame({"image": pictures}), params={"top": 9, "world": "open"})
    assert_probabilities(answers["predictions"][:-1], expected)
    assert [bool(error) for error in answers["error"]] == [False] * len(expected) + [True]
    assert not [name for name, module in sys.modules.items() if "czsl" in name and str(logged_model) in repr(module)]


def test_a_logged_model_runs_on_its_own_copy_of_the_code(format_1, logged_model):
    expected = read_json(format_1 / "logged/expected.json")
    command = [sys.executable, "-c", SERVE, logged_model, *(f"data/{name}" for name in expected)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr
    found = json.loads(process.stdout)
    assert found["code"] == str(logged_model / "code/czsl_models/__init__.py")
    assert_probabilities(found["predictions"], expected)


def test_a_sweep_and_a_study_get_a_report(format_1):
    output_of("report", "sweep", "study")
    page, summary = (format_1 / "comparison.html").read_text(), read_json(format_1 / "sweep/summary.json")
    assert f"test AUC of {summary['best']['test']['closed']['auc_exact']:.1f}" in page
    assert "The best row on validation, “probe”" in page


def test_an_interrupted_sweep_ends_as_its_own_release_ended_it(format_1, interrupted_store, steps):
    expected, trials = read_json(format_1 / "interrupted/resumed.json"), format_1 / "interrupted/sweep/trials"
    trained = sum(len(losses(trial)) for trial in trials.iterdir())
    begun = {run.info.run_id for run in interrupted_store.search_runs(["1"])}
    summary = json_of("resume", "interrupted/sweep", "--concurrent-trials", 1, *IN_PROCESS)
    assert_holds(summary, expected["summary"])
    assert_holds([losses(trial) for trial in sorted(trials.iterdir())], expected["losses"])
    assert len(steps) == (sum(map(len, expected["losses"])) - trained) * STEPS_PER_EPOCH
    assert_recorded_once(summary)
    assert summary["mlflow"]["run_id"] in begun


def test_the_earliest_checkpoint_trains_on_to_the_stored_losses(format_1, steps):
    folder = format_1 / "sweep/trials/0"
    stored, trial = losses(folder), read_json(folder / "trial.json")
    trial |= {"status": "interrupted", "epochs": 3, "progress": 0.75, "history": trial["history"][:3]}
    (folder / "trial.json").write_text(json.dumps(trial))
    shutil.move(format_1 / "checkpoints", folder)
    (format_1 / "sweep/summary.json").unlink()
    json_of("resume", "sweep", *IN_PROCESS)
    assert_holds(losses(folder), stored)
    assert len(steps) == STEPS_PER_EPOCH


def test_a_sweep_is_extended_but_not_with_other_data(format_1, monkeypatch, capsys):
    before = read_json(format_1 / "sweep/summary.json")
    summary = json_of("resume", "sweep", "--trials", 2, *IN_PROCESS)
    assert summary["trials"][0].items() >= before["trials"][0].items()
    assert summary["trials"][1]["params"] != before["trials"][0]["params"]
    assert_recorded_once(summary)

    table = format_1 / "data/labels.csv"
    table.write_text(table.read_text().replace("\n1.png,red,", "\n1.png,blue,"))
    monkeypatch.chdir(format_1.parent)
    output_of("resume", format_1 / "sweep", *IN_PROCESS, code=2)
    errors = capsys.readouterr().err
    assert "gone: 1.png, red, stripes, train" in errors
    assert "new: 1.png, blue, stripes, train" in errors


def test_a_study_carries_on(format_1):
    before = read_json(format_1 / "study/summary.json")
    assert_holds(json_of("resume", "study", *IN_PROCESS)["rows"], before["rows"])
