"""Sweeps on the caller's Ray, whose trials print, lose a worker, run out of memory and raise an error."""

import io
import json
import logging
import os
import re
from types import SimpleNamespace

import psutil
import pytest
import torch
from ray import tune
from safetensors.torch import load_file

import czsl
from czsl_models.eva import EvaConfig
from czsl_models.saved.model import load_model
from czsl_models.training.loop import Reporter, train
from czsl_platform.cluster.connection import connect
from czsl_platform.logs import logging_to
from czsl_platform.runs.folder import RunFolder
from tests.platform.commands import addresses, before_storing, descendants, process_state, repeated_epochs
from tests.platform.scripted import STEPS
from tests.platform.servers import left_on_cluster
from tests.small import CPU

pytestmark = pytest.mark.slow

WORKERS = 2
ACTS = LEARN, DIE, OVERFLOW, RAISE = "learn", "die", "overflow", "raise"


@pytest.fixture(scope="module")
def sweep(standing_cluster, scripted, scripted_keywords, tmp_path_factory):
    """Its trials have the acts in their order."""
    home, log, fit, grids = tmp_path_factory.mktemp("sweep"), io.StringIO(), tune.Tuner.fit, []
    keywords = scripted_keywords(home, workers=WORKERS, concurrent_trials=1, storage=home / "storage")
    keywords |= {"search": {"model.act": ACTS}, "sampler": "grid", "scheduler": "none", "top": 1}
    earlier_logs = set(standing_cluster.logs.iterdir())
    with (
        pytest.MonkeyPatch.context() as patch,
        logging_to(logging.StreamHandler(log)),
        connect(standing_cluster.address),
    ):
        patch.setattr(tune.Tuner, "fit", lambda tuner: grids.append(fit(tuner)))
        before = process_state()
        czsl.sweep(scripted, **keywords)
        after, left = process_state(), left_on_cluster()
    folder = RunFolder(home / "run")
    return SimpleNamespace(
        home=home,
        folder=folder,
        trials=dict(zip(ACTS, folder.read_trials(), strict=True)),
        file=lambda act, name: folder.path / f"trials/{ACTS.index(act)}/{name}",
        log=log.getvalue(),
        tune_results=list(grids[0]),
        ray_logs=set(standing_cluster.logs.iterdir()) - earlier_logs,
        states=(before, after),
        left=left,
    )


def test_the_callers_ray_is_left_running_and_idle_and_the_process_as_it_was(sweep):
    assert "Cluster: joined" in sweep.log
    assert sweep.left == []
    assert sweep.states[1] == sweep.states[0]


def test_a_class_that_no_other_process_can_import_is_trained_and_evaluated(sweep):
    summary = sweep.folder.summary()
    assert summary.model == "only_here:Scripted"
    assert summary.best.test["closed"].seen > summary.untrained.test["closed"].seen
    (note,) = sweep.home.glob("evaluated-by-*")
    assert note.name != f"evaluated-by-{os.getpid()}"


def test_the_progress_of_workers_and_of_the_evaluation_actor_reaches_the_log(sweep):
    assert {"trial 0: Preparing", "Preparing"} <= set(sweep.log.splitlines())


def test_tune_has_each_trials_settings_and_metrics(sweep):
    for result, (act, trial) in zip(sweep.tune_results, sweep.trials.items(), strict=True):
        assert result.config.items() >= {"trial": trial.id, "model.act": act, "train.learning_rate": 0.03}.items()
    metrics, last = sweep.tune_results[0].metrics, sweep.trials[LEARN].history[-1]
    assert (metrics["epoch"], metrics["score"], metrics["train"]) == (3, last.score, last.losses)
    assert metrics["val"]["auc_exact"] == last.val.auc_exact


def test_each_epoch_is_reported_to_train(sweep):
    files = (path for path in sweep.ray_logs if path.name.startswith("annotations_"))
    events = [json.loads(line) for path in files for line in path.read_text().splitlines()]
    reports = [json.loads(event["fields"]["metrics"]) for event in events if event["event"] == "ray.train.report"]
    assert sorted((report["trial"], report["epoch"], report["score"]) for report in reports) == [
        (trial.id, epoch.number, epoch.score) for trial in sweep.trials.values() for epoch in trial.history
    ]


@pytest.mark.parametrize("act", [LEARN, RAISE, DIE])
def test_what_every_worker_prints_is_in_its_trials_output_and_in_the_storage(sweep, act):
    output = sweep.file(act, "output.txt")
    lines = {f"{act}: {stream} of worker {rank}" for stream in ("out", "err") for rank in range(WORKERS)}
    assert set(output.read_text().splitlines()) == lines
    assert (sweep.home / "storage" / output.relative_to(sweep.home)).read_text() == output.read_text()
    assert "of worker" not in sweep.log


def test_an_error_in_the_model_fails_its_trial_once_with_its_traceback(sweep):
    trial = sweep.trials[RAISE]
    assert (trial.status, trial.error, len(trial.history)) == ("failed", "ValueError: a bug in the model", 1)
    assert re.search(r'scripted.py", line \d+, in forward', sweep.file(RAISE, "error.txt").read_text())
    assert sweep.file(RAISE, "output.txt").read_text().count(f"out of worker {WORKERS - 1}") == STEPS + 1
    assert f"trial {trial.id} lost its workers" not in sweep.log


def test_a_killed_worker_is_replaced_and_changes_no_weight(sweep):
    assert sweep.log.count("lost its workers") == sweep.log.count("trial 1 lost its workers") == 1
    assert repeated_epochs(sweep.log) == [0, 0, 0]  # this restart, and the two for memory
    assert sweep.trials[DIE].status == "completed"
    assert [epoch.losses for epoch in sweep.trials[DIE].history] == [e.losses for e in sweep.trials[LEARN].history]
    replaced, unbroken = (load_file(sweep.file(act, "weights.safetensors")) for act in (DIE, LEARN))
    unbroken.pop("feasibility", None)  # which the evaluation gave the winner
    torch.testing.assert_close(replaced, unbroken, atol=0, rtol=0)


def test_two_local_workers_train_the_weights_that_one_plain_process_does(clip, data, dataset, make_model, tmp_path):
    settings = {"model.rank": 4, "train.learning_rate": 0.003, "train.batch_size": 8, "train.precision": "float32"}
    settings |= {"train.least_steps": 1}
    keywords = {"data": data, "backbone": clip, "epochs": 1, "workers": 2, "cpus_per_worker": 1, "gpus_per_worker": 0}
    sockets = set()
    with before_storing(lambda *_: sockets.update(addresses(descendants(psutil.Process())))):
        run = czsl.train("eva", **keywords, settings=settings, out=tmp_path / "run")
    assert all(each.is_loopback for each in sockets)
    model = make_model(EvaConfig.defaults | {"epochs": 1, "train.least_steps": 1})
    (alone,) = train(model, dataset.splits["train"], dataset.splits["val"], tmp_path / "alone", Reporter())
    (together,) = RunFolder(run.folder).read_trial(0).history
    assert together.losses == pytest.approx(alone.losses, rel=1e-4)
    saved = load_model(run.folder / "best", CPU).model
    torch.testing.assert_close(saved.state_dict(), model.state_dict(), atol=1e-4, rtol=0)
    assert saved.config.fusion_weight == 0.5


def test_new_workers_go_on_with_less_memory(sweep):
    assert re.findall("trial 2: memory ran out, so training goes on with (.*)", sweep.log) == [
        "--train.recompute",
        "--train.recompute --train.accumulation 2",
    ]
    plain, short = ([epoch.losses["loss"] for epoch in sweep.trials[act].history] for act in (LEARN, OVERFLOW))
    assert short == pytest.approx(plain, rel=1e-3)
