"""Every benchmark runs at a tiny size, and its baseline does the same work as czsl. No test asserts on a time."""

import json
import pickle
import re
import runpy
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

import czsl
import czsl_platform
from czsl_models.core.model_config import MODELS
from czsl_models.training.batches import Batches
from czsl_models.training.loop import Reporter
from czsl_platform.cli.labelling import CollectionFlags
from experiments.benchmarks import check_data, commands, near_copies, picking, shots, store, thresholds, trial_gap
from experiments.benchmarks.__main__ import BENCHMARKS
from experiments.benchmarks.gpu import Step, Steps
from experiments.benchmarks.long_trial import first_and_last_tenth
from experiments.benchmarks.measuring import Timing, race
from experiments.benchmarks.plain import PlainEva, plain_auc
from experiments.benchmarks.plain_methods import PlainCams, PlainTroika
from experiments.benchmarks.setting import Setting
from experiments.gpu_check import Agreement
from tests.models.evaluation.test_metrics import EXPECTED, GOLDEN
from tests.small import CPU, shake, without_plots

# The measure of each result that a benchmark gives.
MEASURES = {
    "prompts": ["baseline / czsl"],
    "open-prompts": ["baseline / czsl"],
    "step": ["baseline / czsl", "pictures / czsl"],
    "host-batch": ["ms"],
    "cgqa-step": ["peak GB"],
    "workers": ["share / whole"],
    "troika-step": ["baseline / czsl"],
    "cams-step": ["baseline / czsl"],
    "troika-memory": ["peak GB"],
    "troika-open-world": ["peak GB"],
    "features": ["transformers / czsl"] * 2,
    "cached-step": ["uncached / cached"],
    "predict": ["onnx / czsl"],
    "predict-start": ["czsl / import torch", "peak GB"],
    "metrics": ["baseline / czsl"],
    "intervals": ["intervals / scoring"],
    "open-world": ["czsl / product"],
    "stack": ["peak GB"],
    "audit": ["seconds"],
    "scen": ["sampling / epoch", "epoch / tenth"],
    "trial-gap": ["czsl / baseline"],
    "in-process": ["in-process / Ray"],
    "long-trial": ["last / first"],
    "help": ["imports of torch, Ray, MLflow"] * 2,
    "recipes": ["peak GB"] * 5,
}
# The others take `clip`.
BACKBONES = {"features": "siglip", "cached-step": "siglip", "predict": "one_block_clip", "predict-start": "siglip"}
SCALE = 0.005


def pair_lists(folder):
    for name in ("mit-states", "ut-zappos", "cgqa"):
        (folder / name).mkdir()
        for split, pairs in {"train": "a x\nb y\nc z\na z\n", "val": "a x\na y\n", "test": "b y\nb x\n"}.items():
            (folder / name / f"{split}_pairs.txt").write_text(pairs)
    return folder


def run_module(name, *arguments):
    """As `python -m` does, but in this process, which has imported torch already. Returns the exit code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        patch.delitem(sys.modules, f"{name}.__main__", raising=False)
        with pytest.raises(SystemExit) as stop:
            runpy.run_module(name, run_name="__main__")
    return stop.value.code


@pytest.fixture
def _in_this_process(monkeypatch, small_keywords):
    """What a benchmark would run in a new process or on Ray runs here instead, with the tests' shared MLflow store."""
    store, train = small_keywords["tracking_uri"], czsl.train

    def run_czsl(*arguments):
        words = list(map(str, arguments))
        if "--tracking-uri" in words:
            words[words.index("--tracking-uri") + 1] = store
            words += ["--experiment", "benchmarks"]
        if "--address" in words:
            assert czsl_platform.main([*words, "--dry-run"]) == 0  # czsl accepts the flags as they were given
            at = words.index("--address")
            words[at : at + 2] = ["--in-process"]
        assert czsl_platform.main(words) == 0

    def train_here(model, *, address, tracking_uri, **keywords):
        return train(model, in_process=True, tracking_uri=store, experiment="benchmarks", **keywords)

    def run_trials_here(trial, count, folder, use_gpu):
        for seed in range(count):
            trial(seed, Reporter())

    monkeypatch.setattr(commands, "run_czsl", run_czsl)
    monkeypatch.setattr(czsl, "train", train_here)
    monkeypatch.setattr(trial_gap, "run_on_new_workers", run_trials_here)
    with without_plots():
        yield


@pytest.fixture
def _without_ray():
    """Ray cannot be imported. The project's modules are loaded anew, so that any which imports Ray fails."""

    def loaded(*packages):
        return [name for name in sys.modules if name.partition(".")[0] in packages]

    own = ("czsl", "czsl_platform", "experiments")
    before = {name: sys.modules.pop(name) for name in loaded("ray", *own)}
    sys.modules["ray"] = None
    yield
    for name in loaded("ray", *own):
        del sys.modules[name]
    sys.modules.update(before)


@pytest.mark.parametrize(
    ("plain_class", "changes"),
    [
        (PlainEva, {}),
        (PlainEva, {"train.prompt_memory": 1e-9, "train.recompute": True}),
        (PlainTroika, {"model": {"name": "troika"}}),
        (PlainCams, {"model": {"name": "cams", "image_blocks": 1}, "pictures.rotation": 5}),
    ],
)
def test_a_plain_model_has_the_same_losses_and_gradients(make_model, dataset, plain_class, changes):
    ours = shake(make_model(changes))
    plain = plain_class(ours.settings, ours.vocabulary, CPU).eval()
    plain.load_state_dict(ours.state_dict())
    batch = Batches(ours, dataset.splits["train"]).load(np.arange(8), 1)
    losses = [model(batch) for model in (ours, plain)]
    torch.testing.assert_close(*losses)
    for each in losses:
        each["loss"].backward()
    for fast, slow in zip(ours.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(fast.grad, slow.grad, atol=1e-4 * slow.grad.abs().max().item() + 1e-6, rtol=0)


def test_the_plain_metric_is_the_fields():
    case = "09-open-test-top1"
    arrays = {key: torch.tensor(np.load(GOLDEN / f"{case}.npz")[key]) for key in ("scores", "labels", "seen")}
    assert plain_auc(**arrays) == pytest.approx(EXPECTED[case]["auc"], abs=1e-3)


def test_no_benchmark_lacks_a_test():
    assert set(MEASURES) == set(BENCHMARKS)


@pytest.mark.usefixtures("_in_this_process", "_quick_exports")
@pytest.mark.parametrize("name", MEASURES)
def test_a_benchmark_gives_its_measures(name, request, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.benchmarks.predict._precisions", lambda: ["float32"])  # on any processor
    monkeypatch.setattr("experiments.benchmarks.predict.find_spec", lambda name: None)
    backbone = request.getfixturevalue(BACKBONES.get(name, "clip"))
    results = BENCHMARKS[name](Setting(pair_lists(tmp_path), backbone, repeats=1, scale=SCALE, device=CPU))
    assert [result.measure for result in results] == MEASURES[name]
    for result in results:
        (value,) = result.values
        assert np.isfinite(value)
        assert result.measure in str(result)
    if name == "help":  # its values are counts and not times
        assert [result.values for result in results] == [[0], [0]]


def test_the_command_gives_each_ratio_with_its_timings(clip, tmp_path, capsys):
    flags = ["--splits", pair_lists(tmp_path), "--backbone", clip, "--scale", SCALE, "--repeats", 2, "--json"]
    assert run_module("experiments.benchmarks", *flags, "--only", "prompts", "metrics") == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["benchmark"] for result in results] == ["prompts", "metrics"]
    baseline, ours = (results[0]["timings"][side]["seconds"] for side in ("baseline", "czsl"))
    assert results[0]["values"] == [baseline[0] / ours[0], baseline[1] / ours[1]]


def test_rivals_take_turns():
    calls = []
    timings = race({name: partial(calls.append, name) for name in "ab"}, 2, CPU)
    assert calls == ["a", "b", "a", "b"]
    assert [len(timing.seconds) for timing in timings.values()] == [2, 2]


def test_a_gap_runs_from_a_trials_last_step_to_the_next_ones_first():
    assert trial_gap.gaps("0 10\n0 11\n1 15\n1 17\n2 24\n") == [4, 7]


def test_the_long_trial_compares_its_last_tenth_with_its_first():
    times = [0, 1, 4, *range(5, 19), 20, 25, 32]
    assert first_and_last_tenth(times) == {"first": Timing([2]), "last": Timing([6])}


def test_a_command_in_a_new_process_must_succeed():
    commands.run_czsl("--version")
    with pytest.raises(subprocess.CalledProcessError):
        commands.run_czsl("no-such-command")


def test_the_benchmark_of_the_data_check_runs(capsys):
    check_data.main(small=800, large=1000, side=16, by_rule=900)
    printed = capsys.readouterr().out
    assert re.findall(r"^(\S+) pictures:", printed, re.MULTILINE) == ["800", "1,000", "900"]
    assert "The rule adds" in printed


def test_the_benchmark_of_near_copies_runs(data, capsys):
    near_copies.main(small=10, large=30, photos=(data,), products=10)
    printed = capsys.readouterr().out
    assert printed.count("times as long") == 2
    assert re.findall(r"(\d+) of \d+ different pictures are joined", printed) == ["0"] * 3


def test_the_benchmarks_of_shots_and_thresholds_run(clip, data, capsys, monkeypatch):
    monkeypatch.setattr("czsl_models.tagging.folds.FOLDS", 4)
    monkeypatch.setattr("czsl_models.stack.weights.FOLDS", 2)
    shots.promise([data], products=10, backbone=clip, size=16)
    shots.growth(pictures=(100,), classes=(2,))
    thresholds.main(goals=(0.8,), pictures=(100,), draws=2)
    lines = "products with crops | 30 |", "two pairs |", "100.0% of the things are found", "a good model | 80% | 100 |"
    printed = capsys.readouterr().out
    assert [line for line in lines if line not in printed] == []


def test_the_benchmarks_of_the_store_run(clip, data, monkeypatch, capsys):
    def map_here(make, shards, placement):
        worker = pickle.loads(make)(CPU)
        return (worker.run(worker.load(shard)) for shard in shards)

    def run_here(*arguments):
        assert czsl_platform.main(list(map(str, arguments))) == 0
        return 0

    for name, stand_in in {"connect": nullcontext, "map_on_workers": map_here, "peak_bytes": run_here}.items():
        monkeypatch.setattr(store, name, stand_in)
    store.growth(str(data), clip)
    store.workers(shards=2, rows=2, backbone=clip, size=16)
    store.scale(small=4, large=8)
    store.epoch(pictures=8, repeats=1)
    lines = "122 pictures: 6 encoded", "Two workers are", "8 pictures: encoding", "store / one array = "
    printed = capsys.readouterr().out
    assert [line for line in lines if line not in printed] == []


@pytest.mark.usefixtures("_without_ray")
def test_the_gpu_check_runs_without_ray(capsys):
    assert run_module("experiments.gpu_check", "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert [each["model"] for each in found["models"]] == list(MODELS)
    ways = found["steps"][0]["ways"]
    assert list(ways) == ["plain", "eager", *["compiled"] * torch.cuda.is_available()]
    assert (ways["eager"]["busy"] is not None) == torch.cuda.is_available()
    assert ways["eager"]["gradient_cosine"] > 0.98
    assert found["features"]["pictures_a_second"] > 0


@pytest.mark.parametrize(("loss_gap", "cosine"), [(0.5, 1), (0, 0.5), (float("nan"), 1), (0, float("nan"))])
def test_the_gpu_check_tells_when_a_step_differs(loss_gap, cosine):
    assert "DIFFERS" in str(Steps("", {"eager": Step(1, None, None, None, None, loss_gap, cosine)}, 1))


@pytest.mark.parametrize(("loss_gap", "score_gap"), [(0.5, 0), (0, 0.5), (float("nan"), 0), (0, float("nan"))])
def test_the_gpu_check_tells_when_a_model_differs(loss_gap, score_gap):
    assert "DIFFERS" in str(Agreement("eva", loss_gap, score_gap, auc=50))


def test_the_benchmarks_of_picking_run(clip, data, capsys, monkeypatch):
    monkeypatch.setattr("czsl_models.tagging.folds.FOLDS", 3)
    monkeypatch.setattr("czsl_models.tagging.picking.RANDOM_SHARE", 0.8)
    monkeypatch.setattr("czsl_models.stack.weights.FOLDS", 2)
    picking.gain(CollectionFlags(data=str(data), backbone=clip), counts=(30,), draws=2)
    picking.speed(pictures=(80,), labels=10, repeats=1, backbone=clip)
    lines = "| picked |", "| random, no --names |", "The interval holds in", "80 pictures and 10 labels: a batch in"
    printed = capsys.readouterr().out
    assert [line for line in lines if line not in printed] == []
