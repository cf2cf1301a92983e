"""One small sweep through real Ray, Optuna and MLflow, looked at from every side."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import sys
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import optuna
import psutil
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from czsl_platform.cli.main import main
from tests.platform.commands import (
    CHECKOUT,
    CZSL,
    SCRIPT,
    SMALL,
    descendants,
    finish,
    free_ports,
    mlflow_runs,
    read_json,
    run,
    started,
    wait_for,
)
from tests.platform.servers import listens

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
def sweep(clip, data, tmp_path_factory):
    """With this seed, the three rates give a trial that learns, one that diverges, and one that is too slow."""
    home = tmp_path_factory.mktemp("a sweep é")
    flags = ["--data", data, "--backbone", clip, *SMALL, "--trials", 3, "--epochs", 4, "--grace-epochs", 2]
    flags += ["--train.learning-rate", 0.003, "--search", "train.learning_rate=0.003,1e-9,1e30"]
    flags += ["--seed", 2, "--concurrent-trials", 1]
    output, errors = run(*SCRIPT, *flags, "--json", cwd=home)
    summary = json.loads(output)
    return SimpleNamespace(summary=summary, errors=errors, folder=Path(summary["folder"]), runs=home / "runs")


def test_the_run_folder_is_complete(sweep):
    assert sweep.folder.parent == sweep.runs
    assert read_json(sweep.folder / "summary.json") == sweep.summary
    expected = {"best", "config.json", "optuna.journal", "run.json", "split.csv", "summary.json", "trials"}
    expected |= {"sweep.json", "pictures.json", "insights.json", "report.html"}
    assert {path.name for path in sweep.folder.iterdir()} - {".lock"} == expected
    assert {read_json(path)["format_version"] for path in sweep.folder.rglob("*.json")} == {1}


def test_the_first_trial_has_the_papers_values_and_the_rest_differ(sweep):
    params = [trial["params"] for trial in sweep.summary["trials"]]
    assert params[0] == {f"model.{name}": value for name, value in PAPER.items()} | {"train.learning_rate": 0.003}
    assert len({each["model.variant_weight"] for each in params}) == 3


def test_a_weak_trial_is_stopped_and_a_diverging_one_does_not_end_the_sweep(sweep):
    by_rate = {trial["params"]["train.learning_rate"]: trial for trial in sweep.summary["trials"]}
    outcomes = {rate: (trial["status"], trial["epochs"]) for rate, trial in by_rate.items()}
    assert outcomes == {0.003: ("completed", 4), 1e-9: ("stopped", 2), 1e30: ("diverged", 0)}
    assert "DivergedError" in (sweep.folder / "trials" / str(by_rate[1e30]["id"]) / "error.txt").read_text()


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


def test_mlflow_has_a_parent_and_a_child_for_each_trial_with_its_true_status(sweep):
    client, runs = mlflow_runs(sweep.summary["mlflow"]["tracking_uri"])
    parent = runs.pop(sweep.folder.name)
    assert (parent.info.run_id, parent.info.status) == (sweep.summary["mlflow"]["run_id"], "FINISHED")
    assert len(runs) == 3
    for trial in sweep.summary["trials"]:
        child = runs[f"trial-{trial['id']}"]
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.data.tags["status"] == trial["status"]
        assert child.info.status == ("FAILED" if trial["status"] == "diverged" else "FINISHED")
        assert child.data.params["model.rank"] == str(trial["params"]["model.rank"])
        for curve in ("train/loss", "train/state_variant", "val/auc_exact"):
            steps = [point.step for point in client.get_metric_history(child.info.run_id, curve)]
            assert steps == list(range(1, trial["epochs"] + 1))


def test_mlflow_has_the_results_their_origin_and_the_winner(sweep, dataset, tmp_path):
    client, runs = mlflow_runs(sweep.summary["mlflow"]["tracking_uri"])
    parent, best = runs[sweep.folder.name], sweep.summary["best"]
    for each in (parent, runs[f"trial-{best['trial']}"]):
        assert each.data.metrics["test/open/auc_exact"] == best["test"]["open"]["auc_exact"]
    assert parent.data.tags["data.fingerprint"] == dataset.fingerprint
    assert parent.data.tags.keys() >= {"versions.source", "versions.torch", "versions.ray"}
    artifacts = Path(client.download_artifacts(parent.info.run_id, "", str(tmp_path)))
    for name in (
        "best/weights.safetensors",
        "best/model.json",
        "config.json",
        "summary.json",
        "split.csv",
        "report.html",
    ):
        assert (artifacts / name).read_bytes() == (sweep.folder / name).read_bytes()


def test_the_log_has_our_lines_and_none_of_rays(sweep):
    ours = (
        "Data:",
        "Backbone:",
        "Cluster:",
        "Run folder:",
        "trial ",
        "warning: trial ",
        "Evaluating",
        "Decoding",
        "Checking",
    )
    assert [line for line in sweep.errors.splitlines() if not line.startswith(ours)] == []
    assert re.search(r"trial 0 epoch 1/4: loss .* about .* left", sweep.errors)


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


def test_other_test_labels_change_no_choice_and_the_stored_config_repeats_the_sweep(sweep, data, tmp_path, capsys):
    shutil.copytree(data, tmp_path / "data")
    rows = list(csv.reader((data / "labels.csv").read_text().splitlines()))
    test = [row for row in rows if row[3] == "test"]
    for row, labels in zip(test, [row[1:3] for row in test[3:] + test[:3]], strict=True):
        row[1:3] = labels
    (tmp_path / "data" / "labels.csv").write_text("\n".join(map(",".join, rows)))

    flags = ["--config", sweep.folder / "config.json", "--data", "data", "--out", "again"]
    output, _ = run(*CZSL, "sweep", "eva", *flags, cwd=tmp_path)
    first, again = sweep.summary, read_json(tmp_path / "again" / "summary.json")
    assert again["trials"] == first["trials"]
    assert [{**result, "test": None} for result in again["top"]] == [
        {**result, "test": None} for result in first["top"]
    ]
    assert (tmp_path / "again/best/weights.safetensors").read_bytes() == (
        sweep.folder / "best/weights.safetensors"
    ).read_bytes()
    assert again["best"]["test"]["closed"]["auc_exact"] < first["best"]["test"]["closed"]["auc_exact"] - 20
    assert f"Winner, chosen on validation: trial {first['best']['trial']}" in output

    assert main(["evaluate", str(sweep.folder / "best"), "--data", str(tmp_path / "data")]) == 0
    assert "may hold the model's training pictures" in capsys.readouterr().err


def about(prediction):
    return prediction | {"probability": pytest.approx(prediction["probability"], rel=1e-4)}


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
    assert page.count("data:image/svg+xml") == 6
    assert "data:image/jpeg;base64,/9j/" in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    assert "sweep_eva.py --data" in page
    assert sweep.summary["data"]["fingerprint"] in page
    hits, pictures = (sum(pair[key] for pair in insights["pairs"]) for key in ("hits", "pictures"))
    assert 100 * hits / pictures == pytest.approx(closed["at_saved_bias"]["accuracy"])
    assert all(each["best"][0] == each["label"] for each in insights["successes"])
    assert all(each["best"][0] != each["label"] for each in insights["failures"])
    curve = insights["winner"]["curves"]["closed"]
    assert np.trapezoid(curve["seen"], curve["unseen"]) / 100 == pytest.approx(closed["auc_exact"])


def test_the_logged_model_is_registered_loaded_and_served_with_predicts_answers(sweep, data, capsys, tmp_path):
    paths, place, (port,) = [data / "1.png", data / "100.png"], sweep.summary["mlflow"], free_ports(1)
    expected = [entry["predictions"] for entry in predicted(capsys, sweep.folder / "best", *paths, "--top", 2)]
    env = {"MLFLOW_TRACKING_URI": place["tracking_uri"], "PATH": f"{CZSL[0].parent}:{os.environ['PATH']}"}
    (code,) = re.findall(r"```python\n(import mlflow.*?)```", (CHECKOUT / "docs/prediction.md").read_text(), re.DOTALL)
    shutil.copy(paths[0], tmp_path / "new.jpg")
    code = code.replace("RUN_ID", place["run_id"]) + "import json; print(json.dumps(answers['predictions'][0]))"
    output, _ = run(sys.executable, "-c", code, cwd=tmp_path, env=env)
    assert json.loads(output.splitlines()[-1]) == [about(each) for each in expected[0]]

    serve = ["mlflow", "models", "serve", "-m", "models:/czsl/1", "--env-manager", "local", "--port", port]
    with (tmp_path / "log").open("w") as log, started(*serve, cwd=tmp_path, env=env, log=log) as server:
        wait_for(lambda: listens(port), server)
        images = [{"image": b64encode(content).decode()} for content in (*map(Path.read_bytes, paths), b"text")]
        body = json.dumps({"dataframe_records": images, "params": {"top": 2}}).encode()
        request = Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})
        *good, bad = json.load(build_opener(ProxyHandler({})).open(request))["predictions"]
    assert [row["predictions"] for row in good] == [[about(each) for each in row] for row in expected]
    assert (bad["predictions"], "not in a known format" in bad["error"]) == ([], True)


def test_the_ui_serves_the_runs_on_loopback_and_leaves_no_process(sweep):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
        assert main(["ui", str(sweep.folder), "--port", str(port)]) == 2
    with started(*CZSL, "ui", "--port", port, "--no-browser", cwd=sweep.runs.parent) as ui:
        site, experiment = f"http://127.0.0.1:{port}", sweep.summary["mlflow"]["experiment_id"]
        assert ui.stdout.readline() == f"{site}/#/experiments/{experiment}/runs?workflowType=machine_learning\n"
        model = f"{site}/get-artifact?run_uuid={sweep.summary['mlflow']['run_id']}&path=best/model.json"
        assert json.load(build_opener(ProxyHandler({})).open(model)) == read_json(sweep.folder / "best" / "model.json")
        servers = descendants(ui)
        assert {link.laddr.ip for server in servers for link in server.net_connections()} == {"127.0.0.1"}
        ui.send_signal(signal.SIGINT)
        finish(ui, 130)
        assert not [each for each in psutil.wait_procs(servers, timeout=30)[1] if each.status() != "zombie"]
