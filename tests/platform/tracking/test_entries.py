"""What the runs of real sweeps and studies show."""

import getpass
import json
from pathlib import Path

from mlflow.data import get_source

import czsl
from czsl_models.core.papers import Study
from czsl_models.data.readers import sources
from czsl_models.registry import STUDIES
from tests.platform.commands import read_json
from tests.platform.tracking.records import number_of, recorded, steps

TUNED = "model.fusion_weight"
EXPERIMENT = 'it\'s "mine" & 100% `é`'
LABELS = ["=a_b&c% <x>|$ café", "long " * 100, ".."]


def assert_figures_have_their_values(run):
    (client, parent, children), summary = recorded(run), run.summary
    (world, key), best = summary["metric"].split("/"), summary["best"]
    assert not parent.data.params.keys() & {*best["params"], "trials", "top"}
    assert [parent.data.tags[name] for name in ("trials", "top")] == [
        str(run.config[name]) for name in ("trials", "top")
    ]
    for name, value in {"trial": best["trial"], **best["params"]}.items():
        assert parent.data.tags[f"best.{name}"] == str(value)
    assert parent.data.tags[f"untrained.{TUNED}"] == str(summary["untrained"]["params"][TUNED])
    assert parent.data.metrics["untrained/test/closed/auc"] == summary["untrained"]["test"]["closed"]["auc"]
    assert parent.data.metrics["test/open/auc_exact"] == best["test"]["open"]["auc_exact"]
    assert parent.data.metrics["score"] == children[0].data.metrics["score"] == best["val"][world][key]
    assert [number_of(child) for child in children if child.data.tags["winner"] == "True"] == [best["trial"]]

    assert sorted(map(number_of, children)) == list(range(len(summary["trials"])))
    results = {result["trial"]: result for result in summary["top"]}
    for child in children:
        trial, params, metrics = summary["trials"][number_of(child)], child.data.params, child.data.metrics
        result = results.get(trial["id"])
        assert params[f"proposed.{TUNED}"] == str(trial["params"][TUNED])
        assert params.items() >= {name: str(value) for name, value in (result or trial)["params"].items()}.items()
        assert metrics.get("best_epoch/score") == trial["score"]
        assert metrics.get("score") == (result["val"][world][key] if result else trial["score"])
        assert steps(client, child, "val/score") == list(range(1, trial["epochs"] + 1))
        assert metrics.get("test/open/auc_exact") == (result and result["test"]["open"]["auc_exact"])


def test_there_is_a_parent_and_a_child_for_each_trial_with_its_true_status(sweep):
    client, parent, children = recorded(sweep)
    assert (parent.info.run_name, parent.info.status) == ("sweep", "FINISHED")
    assert [(child.data.tags["status"], child.info.status) for child in children] == [
        ("completed", "FINISHED"),
        ("stopped", "FINISHED"),
        ("diverged", "FAILED"),
    ]
    for child in children:
        trial = sweep.summary["trials"][number_of(child)]
        assert (child.info.run_name, child.data.tags["run"]) == (f"trial-{trial['id']}", "sweep")
        assert (child.data.tags["status"], child.data.tags.get("error")) == (trial["status"], trial["error"])
        for curve in ("train/loss", "train/state_variant", "val/auc_exact"):
            assert steps(client, child, curve) == list(range(1, trial["epochs"] + 1))


def test_every_figure_stands_beside_the_values_that_gave_it_and_the_winner_sorts_first(sweep):
    assert_figures_have_their_values(sweep)
    assert number_of(recorded(sweep)[2][0]) == sweep.summary["best"]["trial"]


def test_the_parent_has_the_files(sweep, tmp_path):
    client, parent, _ = recorded(sweep)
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


def test_every_run_has_its_data_user_source_and_code(sweep, data, dataset):
    _, parent, children = recorded(sweep)
    commit = sweep.summary["versions"].get("commit")
    for run in (parent, *children):
        (used,), tags = (each.dataset for each in run.inputs.dataset_inputs), run.data.tags
        assert (used.name, used.digest) == (dataset.title, dataset.fingerprint[:32])
        assert (used.source_type, json.loads(used.source)) == ("local", {"uri": str(data)})
        assert tags["data.fingerprint"] == dataset.fingerprint
        assert tags.keys() >= {"mlflow.source.name", "versions.source", "versions.torch", "versions.ray"}
        assert run.info.user_id == tags["mlflow.user"] == getpass.getuser()
        assert tags.get("mlflow.source.git.commit") == (commit and commit[:40])


def test_the_record_stays_true_as_resumes_promote_demote_and_add_trials(start, monkeypatch):
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.2")
    settings, search = {TUNED: 0.99, "train.learning_rate": 0.003}, {TUNED: czsl.Range(0.0, 1.0)}
    settings |= {"model.logit_scale": None, "model.image_adapter_factor": 1}  # with which both are tuned, as below
    keywords = {"trials": 2, "top": 1, "seed": 2, "metric": "open/hm_exact", "experiment": EXPERIMENT}
    run = start(czsl.sweep, "eva", "resumed", settings, search=search, **keywords)
    place = run.summary["mlflow"]
    assert_figures_have_their_values(run)
    for changes in ({"top": 2}, {"top": 1, "trials": 3}):
        run = czsl.resume(run, in_process=True, **changes)
        assert_figures_have_their_values(run)
        if changes["top"] == 2:  # both are tuned to another value, so one that is promoted or demoted must change
            trials = run.summary["trials"]
            assert all(each["params"][TUNED] != trials[each["trial"]]["params"][TUNED] for each in run.summary["top"])
    client, parent, _ = recorded(run)
    assert run.summary["mlflow"] == place
    assert client.get_experiment(place["experiment_id"]).name == EXPERIMENT
    load = steps(client, parent, "system/cpu_utilization_percentage")
    assert parent.data.metrics["system/system_memory_usage_megabytes"] > 0
    assert len(set(load)) == len(load) >= 3


def test_a_study_names_its_children_and_has_its_results_whatever_its_labels(start, monkeypatch, caplog):
    rows = {label: {"model.rank": rank} for rank, label in enumerate(LABELS, 1)}
    monkeypatch.setitem(STUDIES, "awkward", Study("eva", rows))
    run = czsl.resume(start(czsl.ablate, "awkward", "study", seeds=1, seed=5), in_process=True, seeds=2)
    _, parent, children = recorded(run)
    assert "MLflow" not in caplog.text
    assert not parent.data.params.keys() & {"model.rank", "seed", "seeds"}
    assert parent.data.tags["seeds"] == "2"
    prefixes = ["1 a_b c x café", f"2 {LABELS[1]}"[:120].strip(), "3 .."]
    for number, (row, prefix) in enumerate(zip(run.summary["rows"], prefixes, strict=True), 1):
        spread, name = row["test"]["closed"]["auc_exact"], f"{prefix}/test/closed/auc_exact"
        assert {"mean": parent.data.metrics[name], "sd": parent.data.metrics[f"{name}_sd"]} == spread
        tags = [parent.data.tags[f"row {number}.{key}"] for key in ("label", "seeds", "model.rank")]
        assert tags == [row["label"], "2", str(number)]
    assert sorted(map(number_of, children)) == list(range(6))
    for child in children:
        (seed, row), name = divmod(number_of(child), 3), child.info.run_name
        assert name.startswith(LABELS[row][:100])
        assert name.endswith(f"{LABELS[row][-100:]}, seed {5 + seed}")
        assert len(name) <= 250
        assert (child.data.params["model.rank"], child.data.params["seed"]) == (str(row + 1), str(5 + seed))
        result = read_json(run.folder / f"trials/{number_of(child)}/results.json")
        assert child.data.metrics["score"] == result["val"]["closed"]["auc_exact"]
        assert child.data.metrics["test/closed/auc"] == result["test"]["closed"]["auc"]


def test_no_password_reaches_the_store(start, data, runs, monkeypatch):
    monkeypatch.setattr(sources, "mirror", lambda uri: data)
    uri = "s3://me:hunter2@bucket/cards?token=hunter2&scheme=http"
    run = start(czsl.train, "csp", "secret", data=uri, experiment="secret")  # each keeps a data set's first source
    (used,) = recorded(run)[1].inputs.dataset_inputs
    assert (used.dataset.source_type, get_source(used).uri) == ("s3", "s3://bucket/cards?scheme=http")
    assert not [path for path in runs.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
