"""Studies through real Ray and MLflow."""

import json
import re
from statistics import fmean, stdev

import pytest

from tests.platform.commands import CHECKOUT, CZSL, SMALL, mlflow_runs, read_json, run, started

pytestmark = pytest.mark.slow


def test_a_reproduction_carries_on_with_a_further_seed_and_refuses_other_settings(clip, data, tmp_path):
    command = [*CZSL, "reproduce", "scen-ut-zappos", "--data", data, "--backbone", clip, *SMALL, "--out", "run"]
    output, _ = run(*command, "--epochs", 2, "--seeds", 1, cwd=tmp_path)
    assert "The published figures are not shown" in output
    assert "probability" in output
    first = tmp_path / "run" / "trials" / "0" / "weights.safetensors"
    written = first.stat().st_mtime_ns

    output, errors = run(*CZSL, "resume", "run", "--seeds", 3, "--json", cwd=tmp_path)
    summary = json.loads(output)
    assert "1 of 3 trials are already trained" in errors
    assert first.stat().st_mtime_ns == written
    biases = [
        read_json(tmp_path / f"run/trials/{n}/results.json")["test_probability"]["open"]["bias"] for n in range(3)
    ]
    assert len(set(biases)) == 3
    assert summary["rows"][0]["test_probability"]["open"]["bias"] == {"mean": fmean(biases), "sd": stdev(biases)}
    client, runs = mlflow_runs(summary["mlflow"]["tracking_uri"])
    assert {each.info.status for each in runs.values()} == {"FINISHED"}
    assert runs["trial-2"].data.params["seed"] == "2"
    assert "test/feasible/auc" in runs["trial-2"].data.metrics
    assert {each.path for each in client.list_artifacts(summary["mlflow"]["run_id"])} >= {
        "results.md",
        "results.csv",
        "results.tex",
        "report.html",
    }

    _, errors = run(*command, "--epochs", 3, "--seeds", 2, cwd=tmp_path, code=2)
    assert "settings.epochs was 2, and is now 3" in errors
    assert "seeds was 3, and is now 2" in errors

    # As if the evaluation had not been reached, one model had since been damaged, and czsl had been upgraded.
    for number in (1, 2):
        (tmp_path / f"run/trials/{number}/results.json").unlink()
    (tmp_path / "run/trials/1/weights.safetensors").write_bytes(b"")
    (tmp_path / "run/run.json").write_text(
        json.dumps(read_json(tmp_path / "run/run.json") | {"versions": {"czsl": "0"}})
    )
    output, errors = run(*command, "--epochs", 2, "--json", cwd=tmp_path)
    assert json.loads(output)["rows"][0]["trials"] == [0, 2]
    assert "trial 1 failed: it could not be evaluated" in errors
    assert read_json(tmp_path / "run/run.json")["earlier_versions"] == [{"czsl": "0"}]
    assert client.get_run(runs["trial-1"].info.run_id).info.status == "FAILED"


def test_an_ablation_leaves_out_a_row_that_diverges(clip, data, tmp_path):
    flags = ["--data", data, "--backbone", clip, *SMALL, "--epochs", 2, "--seeds", 1, "--json"]
    output, errors = run(*CZSL, "ablate", "csp", "--vary", "train.learning_rate=1e30,0.01", *flags, cwd=tmp_path)
    assert [(row["trials"], "test" in row) for row in json.loads(output)["rows"]] == [([], False), ([1], True)]
    assert "1 of 2 trials failed" in errors
    assert "(raylet)" not in errors


def test_the_manuals_own_model_is_swept_on_two_workers_and_evaluated(clip, data, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / "own-model.md").read_text(), re.DOTALL)
    (tmp_path / "my_model.py").write_text(code)
    flags = [
        "--data",
        data,
        "--backbone",
        clip,
        *SMALL,
        "--trials",
        1,
        "--workers",
        2,
        "--model.width",
        16,
        "--out",
        "run",
    ]
    summary = json.loads(run(*CZSL, "sweep", "my_model:Composer", *flags, "--json", cwd=tmp_path)[0])
    assert summary["best"]["params"] == {"model.scale": 10}
    assert summary["best"]["test"]["closed"]["seen"] > summary["untrained"]["test"]["closed"]["seen"] + 25
    metrics = json.loads(run(*CZSL, "evaluate", "run/best", "--data", data, "--json", cwd=tmp_path)[0])
    assert metrics["auc"] == pytest.approx(summary["best"]["test"]["closed"]["auc"])


def test_a_fault_of_the_evaluating_node_costs_no_trained_model(clip, data, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / "own-model.md").read_text(), re.DOTALL)
    fault = "Composer.name_features = lambda self: open('no such disk')"  # which only the evaluation calls
    (tmp_path / "my_model.py").write_text(f"{code}\n{fault}")
    flags = ["--data", data, "--backbone", clip, *SMALL, "--epochs", 1, "--seeds", 1, "--out", "run"]
    with started(*CZSL, "ablate", "my_model:Composer", *flags, cwd=tmp_path) as process:
        _, errors = process.communicate()
    assert process.returncode == 1
    assert all(words in errors for words in ("the trained models are kept", "no such disk", "To carry on"))
    trial = read_json(tmp_path / "run/trials/0/trial.json")
    assert (trial["status"], len(trial["history"])) == ("completed", 1)
