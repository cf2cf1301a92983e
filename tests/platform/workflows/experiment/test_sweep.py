"""One small sweep through real Optuna and MLflow, in this process, looked at from every side."""

import csv
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import czsl
from czsl_platform import main
from tests.platform.commands import read_json
from tests.small import without_plots

METRICS = {"auc", "hm", "seen", "unseen", "auc_exact", "hm_exact", "state_acc", "object_acc", "bias", "topk"}
PAPER = {
    "rank": 64,
    "top_k": 2,
    "affinity_weight": 0.5,
    "primitive_weight": 0.5,
    "variant_weight": 0.1,
    "fusion_weight": 0.5,
}


@pytest.fixture(scope="module")
def sweep(small_keywords, tmp_path_factory):
    """With this seed, one of the learning rates learns, one diverges, and one is too low."""
    home, rates = tmp_path_factory.mktemp("a sweep é"), {"train.learning_rate": [0.003, 1e-9, 1e30]}
    keywords = small_keywords | {"settings": small_keywords["settings"] | {"train.learning_rate": 0.003}}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        run = czsl.sweep("eva", **keywords, trials=3, epochs=4, grace_epochs=2, seed=2, search=rates)
    return SimpleNamespace(summary=run.summary, folder=run.folder, runs=home / "runs")


def test_the_run_folder_is_complete(sweep):
    assert sweep.folder.parent == sweep.runs
    assert {path.name for path in sweep.folder.glob("trials/0/*")} == {
        "trial.json",
        "model.json",
        "weights.safetensors",
        "predictions.csv",
        "jackknife.json",
        "results.json",
    }
    expected = {
        "predictions.csv",
        "best",
        "config.json",
        "optuna.journal",
        "run.json",
        "split.csv",
        "summary.json",
        "trials",
    }
    expected |= {"spec.json", "pictures.json", "insights.json", "report.html"}
    assert {path.name for path in sweep.folder.iterdir()} - {".lock"} == expected
    for path in sweep.folder.rglob("*.json"):
        assert read_json(path)["format_version"] == (5 if path.name == "model.json" else 3)


def test_the_first_trial_has_the_papers_values_and_the_rest_differ(sweep):
    params = [trial["params"] for trial in sweep.summary["trials"]]
    assert params[0] == {f"model.{name}": value for name, value in PAPER.items()} | {"train.learning_rate": 0.003}
    assert len({each["model.variant_weight"] for each in params}) == 3


def test_a_weak_trial_is_stopped_and_a_diverging_one_does_not_end_the_sweep(sweep):
    by_learning_rate = {trial["params"]["train.learning_rate"]: trial for trial in sweep.summary["trials"]}
    outcomes = {rate: (trial["status"], trial["epochs"]) for rate, trial in by_learning_rate.items()}
    assert outcomes == {0.003: ("completed", 4), 1e-9: ("stopped", 2), 1e30: ("diverged", 0)}
    assert "DivergedError" in (sweep.folder / "trials" / str(by_learning_rate[1e30]["id"]) / "error.txt").read_text()


def test_optuna_knows_how_each_trial_ended(sweep):
    storage = JournalStorage(JournalFileBackend(str(sweep.folder / "optuna.journal")))
    states = {"completed": "COMPLETE", "stopped": "PRUNED", "diverged": "FAIL"}
    for theirs, ours in zip(
        optuna.load_study(study_name=None, storage=storage).trials, sweep.summary["trials"], strict=True
    ):
        assert (theirs.state.name, theirs.params) == (states[ours["status"]], ours["params"])
        assert ours["status"] != "completed" or theirs.value == ours["val_auc"]


def test_the_winner_is_the_best_on_validation_and_beats_the_untrained_model(sweep):
    best, top, untrained = (sweep.summary[key] for key in ("best", "top", "untrained"))
    assert best == top[0]
    assert len(top) == 2
    assert best["val"]["closed"]["auc_exact"] >= max(trial["val_auc"] or 0 for trial in sweep.summary["trials"])
    assert best["val"]["closed"]["auc_exact"] >= top[1]["val"]["closed"]["auc_exact"]
    assert best["test"]["closed"]["auc_exact"] > untrained["test"]["closed"]["auc_exact"] + 20
    for result in (*top, untrained):
        for world in ("closed", "open", "feasible"):
            assert result["val"][world].keys() & result["test"][world].keys() >= METRICS
            assert result["test"][world]["at_saved_bias"]["bias"] == result["val"][world]["bias"]


@pytest.mark.usefixtures("_without_mlflow_results")
def test_the_baseline_is_what_training_gda_gives_and_the_report_shows_it(sweep, small):
    alone, gda = czsl.train("gda", **small).summary, sweep.summary["gda"]
    assert (gda["val"], gda["test"]) == (alone["best"]["val"], alone["best"]["test"])
    assert gda["params"] == alone["best"]["params"] | {"backbone": small["backbone"]}
    assert alone["gda"] is None
    assert (sweep.folder / "report.html").read_text().count(">gda<") == 3


@pytest.mark.parametrize(("split", "world"), [("test", "closed"), ("val", "open"), ("test", "feasible")])
def test_evaluate_gives_the_summarys_figures_from_the_saved_model(sweep, capsys, split, world):
    flags = ["--data", str(sweep.folder / "split.csv"), "--split", split, "--world", world, "--json"]
    assert main(["evaluate", str(sweep.folder / "best"), *flags]) == 0
    output, errors = capsys.readouterr()
    metrics, expected = json.loads(output), sweep.summary["best"][split][world]
    assert {key: metrics[key] for key in METRICS} == pytest.approx({key: expected[key] for key in METRICS}, abs=1e-4)
    assert (metrics["split"], metrics["world"], metrics["scale"], metrics["data"]["fingerprint"]) == (
        split,
        world,
        "log",
        sweep.summary["data"]["fingerprint"],
    )
    assert errors == ""


@pytest.mark.usefixtures("_without_mlflow_results")
def test_other_test_labels_change_no_choice_and_the_stored_config_repeats_the_sweep(sweep, data, tmp_path, capsys):
    shutil.copytree(data, tmp_path / "data")
    rows = list(csv.reader((data / "labels.csv").read_text().splitlines()))
    test = [row for row in rows if row[3] == "test"]
    for row, labels in zip(test, [row[1:3] for row in test[3:] + test[:3]], strict=True):
        row[1:3] = labels
    (tmp_path / "data" / "labels.csv").write_text("\n".join(map(",".join, rows)))

    flags = ["--config", sweep.folder / "config.json", "--data", tmp_path / "data", "--out", tmp_path / "again"]
    with without_plots():
        assert main(["sweep", "eva", *map(str, flags), "--in-process"]) == 0
    output, errors = capsys.readouterr()
    assert re.search(r"trial 0 epoch 1/4: loss .* about .* left", errors)
    first, again = sweep.summary, read_json(tmp_path / "again" / "summary.json")
    assert again["trials"] == first["trials"]
    assert [{**result, "test": None} for result in again["top"]] == [
        {**result, "test": None} for result in first["top"]
    ]
    assert (tmp_path / "again/best/weights.safetensors").read_bytes() == (
        sweep.folder / "best/weights.safetensors"
    ).read_bytes()
    assert again["best"]["test"]["closed"]["auc_exact"] < first["best"]["test"]["closed"]["auc_exact"] - 20
    assert again["gda"]["params"] == first["gda"]["params"]
    assert len(re.findall(r"\n gda ", output)) == 1
    assert f"Winner, chosen on validation: trial {first['best']['trial']}" in output

    assert main(["evaluate", str(sweep.folder / "best"), "--data", str(tmp_path / "data")]) == 0
    assert "may hold the model's training pictures" in capsys.readouterr().err


def predicted(capsys, model, *arguments):
    assert main(["predict", *map(str, (model, *arguments)), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("world", ["closed", "open", "feasible"])
def test_predict_gives_the_summarys_accuracy_wherever_the_model_is_moved(sweep, dataset, capsys, tmp_path, world):
    test, names = dataset.splits["test"], dataset.vocabulary
    moved = shutil.copytree(sweep.folder / "best", tmp_path / "moved")
    entries = predicted(capsys, moved, *test.paths, *(["--world", world] if world != "feasible" else []))
    hits = [
        (entry["predictions"][0]["state"], entry["predictions"][0]["object"]) == (names.states[s], names.objects[o])
        for entry, (s, o) in zip(entries, test.labels, strict=True)
    ]
    assert 100 * sum(hits) / len(hits) == pytest.approx(
        sweep.summary["best"]["test"][world]["at_saved_bias"]["accuracy"]
    )


def test_the_report_leads_with_the_result_and_its_parts_add_up_to_it(sweep):
    page, insights = (sweep.folder / "report.html").read_text(), read_json(sweep.folder / "insights.json")
    closed = sweep.summary["best"]["test"]["closed"]
    assert f"closed-world test AUC of {closed['auc_exact']:.1f}" in page.partition("<table>")[0]
    assert page.count("data:image/svg+xml") == 7
    assert "data:image/jpeg;base64,/9j/" in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    assert "czsl.sweep(&#39;eva&#39;, data=" in page
    assert sweep.summary["data"]["fingerprint"] in page
    hits, pictures = (sum(pair[key] for pair in insights["pairs"]) for key in ("hits", "pictures"))
    assert 100 * hits / pictures == pytest.approx(closed["at_saved_bias"]["accuracy"])
    assert all(each["best"][0] == each["label"] for each in insights["successes"])
    assert all(each["best"][0] != each["label"] for each in insights["failures"])
    curve = insights["winner"]["curves"]["closed"]
    assert np.trapezoid(curve["seen"], curve["unseen"]) / 100 == pytest.approx(closed["auc_exact"])
