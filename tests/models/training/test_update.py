from itertools import product

import numpy as np
import pytest
import torch
import torch.distributed as dist

from czsl_models.backbones.load import load_backbone
from czsl_models.core import distributed
from czsl_models.core.results import SelectionMetric
from czsl_models.core.settings import Settings
from czsl_models.eva import EvaConfig
from czsl_models.evaluation import scoring
from czsl_models.training.batches import Batches
from czsl_models.training.loop import Reporter, train, validate
from czsl_models.training.update import Updater, schedule
from tests.small import CPU, kept_for_backward, shake, small_model

EXPERTS = [
    {"model.top_k": top_k, "model.shared_experts": shared}
    for top_k, shared in product((0, 1, 2, 4, 8), (0, 1, 2, 4))
    if top_k or shared
]
CASES = [
    *EXPERTS,
    {"train.accumulation": 3, "model.token_dropout": 0.3, "pictures.rotation": 10},
    {"model.top_k": 0, "model.routed_experts": 0},
    {"model.adapters": False},
    {"train.accumulation": 4, "train.prompt_memory": 1e-9, "train.recompute": True},
    *({"model": {"name": name}} for name in ("csp", "probe")),
    {"model": {"name": "scen", "hidden_width": 16, "code_width": 8}, "train.accumulation": 2},
    # Without their dropout on pictures. Troika's batch statistics are over both workers' pictures.
    {"model": {"name": "troika", "rank": 4, "adapter_dropout": 0, "traction_dropout": 0, "branch_dropout": 0}},
    {"model": {"name": "cams", "rank": 4, "adapter_dropout": 0, "layer_dropout": 0, "branch_dropout": 0}},
    {"model": {"name": "dfsp", "fusion_dropout": 0}, "train.accumulation": 2},
    {"model.text_to_image": False, "model.inter_modal": False, "model.intra_modal": False},
]


def after_updates(clip, dataset, changes):
    """Batches of 7, which two workers share unevenly, and of 1, which leaves one worker without any."""
    model = shake(small_model(clip, dataset, {"train.clip_norm": None, **changes}))
    model.prepare(dataset.splits["train"])
    updater, batches = Updater(model.train(), steps=4), Batches(model, dataset.splits["train"])
    gradients, losses = [], []
    fewest = 2 if model.settings.model.name == "troika" else 1
    for number, samples in enumerate([np.arange(3, 10), np.arange(20, 20 + fewest)]):
        losses.append(distributed.total(updater.step(number, batches.passes(samples, 1))["loss"]))
        gradients.append(
            {name: weight.grad.clone() for name, weight in model.named_parameters() if weight.grad is not None}
        )
    val = validate(model.eval(), dataset.splits["val"])
    is_eva = model.settings.model.name == "eva"
    tokens = model._prompt_kind.training_encoder.packed.tokens.numel() if is_eva else None
    return {
        "prompt_tokens": tokens,
        "losses": losses,
        "gradients": gradients,
        "weights": model.state_dict(),
        "val": val.auc_exact,
    }


def assert_same_updates(actual, expected):
    torch.testing.assert_close(actual["losses"], expected["losses"], atol=0, rtol=1e-4)
    torch.testing.assert_close(actual["gradients"], expected["gradients"], atol=2e-3, rtol=1e-3)
    # Adam divides by a gradient's size, so rounding shows in the few weights whose gradient is all but zero.
    gaps = torch.cat(
        [(actual["weights"][name] - weight).abs().flatten() for name, weight in expected["weights"].items()]
    )
    assert (gaps > 1e-5).float().mean() < 1e-3
    assert actual["val"] == pytest.approx(expected["val"])


def feasible_scores(clip, dataset, folder):
    model, splits = small_model(clip, dataset, {"epochs": 2}), (dataset.splits["train"], dataset.splits["val"])
    return [epoch.score for epoch in train(model, *splits, folder, Reporter(), metric=SelectionMetric("feasible"))]


def work(rank, clip, dataset, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "rendezvous"), 2), rank=rank, world_size=2)
    _shared = load_backbone(clip, None, CPU)  # by all the models, while it is alive
    scoring.HELD_BYTES = 10_000  # so that only the models which embed every token stream them
    updates = [after_updates(clip, dataset, changes) for changes in CASES]
    torch.save([*updates, feasible_scores(clip, dataset, folder)], folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def two_workers(clip, dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    torch.multiprocessing.spawn(work, (clip, dataset, folder), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", range(len(CASES)), ids=lambda case: str(CASES[case]))
def test_two_workers_make_the_same_updates_as_one(two_workers, clip, dataset, case):
    first, second = (worker[case] for worker in two_workers)
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    assert_same_updates(first, after_updates(clip, dataset, CASES[case]))


def test_two_workers_select_by_the_filtered_open_world_as_one_does(two_workers, clip, dataset, tmp_path):
    first, second = (worker[-1] for worker in two_workers)
    assert first == second == pytest.approx(feasible_scores(clip, dataset, tmp_path))


@pytest.mark.parametrize("passes", [2, 50])
def test_accumulation_makes_the_same_updates_as_one_pass(clip, dataset, passes):
    dropout = {"model.token_dropout": 0.3}
    accumulated = after_updates(clip, dataset, dropout | {"train.accumulation": passes})
    assert_same_updates(accumulated, after_updates(clip, dataset, dropout))


def test_each_of_two_workers_encodes_only_a_part_of_the_prompts(two_workers, clip, dataset):
    alone = after_updates(clip, dataset, CASES[0])["prompt_tokens"]
    shares = [worker[0]["prompt_tokens"] for worker in two_workers]
    assert max(shares) < 0.7 * alone
    assert sum(shares) <= alone + 5  # the second repeats the prefix and one state


def test_checkpointed_image_blocks_keep_less_and_make_the_same_updates(clip, dataset):
    def with_memory(changes):
        with kept_for_backward() as kept:
            result = after_updates(clip, dataset, changes)
        return result, sum(kept.values())

    (plain, all_bytes), (recomputed, fewer_bytes) = with_memory({}), with_memory({"train.recompute": True})
    assert_same_updates(recomputed, plain)
    assert fewer_bytes < all_bytes  # one of the two blocks is the last, and the prompts take the most


def test_gradients_are_clipped(clip, dataset):
    gradients = after_updates(clip, dataset, {"train.clip_norm": 0.25})["gradients"][0]
    assert torch.nn.utils.get_total_norm(gradients.values()) == pytest.approx(0.25, rel=1e-4)


def learning_rates(changes):
    return [schedule(step, 6, Settings(model=EvaConfig()).replace(changes)) for step in range(6)]


def test_the_rate_rises_and_then_follows_a_cosine():
    assert learning_rates({"train.warmup": 0.3}) == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)
    assert learning_rates({"train.warmup": 0})[0] == 1


def test_the_rate_halves_after_whole_epochs():
    assert learning_rates({"epochs": 3, "train.halve_every": 1, "train.warmup": 0}) == [1, 1, 0.5, 0.5, 0.25, 0.25]
    assert learning_rates({"epochs": 3, "train.halve_every": 2, "train.warmup": 0.3}) == [0.5, 1, 1, 1, 0.5, 0.5]


def test_the_first_step_of_adam_is_the_warm_ups_first_rate(make_model, dataset):
    model = make_model({"train.learning_rate": 0.01, "train.warmup": 0.5})
    Updater(model, steps=8).step(0, Batches(model, dataset.splits["train"]).passes(np.arange(7), 1))
    assert model.log_tau.abs().tolist() == pytest.approx([0.0025, 0.0025], rel=1e-3)


def test_a_gradient_through_indexing_is_the_same_every_time_on_several_threads(
    make_model, dataset, monkeypatch, request
):
    model, threads = make_model({"model": {"name": "probe"}}), torch.get_num_threads()
    model.prepare(dataset.splits["train"])
    table, indices, scales = torch.zeros(7, 768, requires_grad=True), torch.arange(500) % 7, torch.randn(500, 768)
    monkeypatch.setattr(model, "forward", lambda _: {"loss": (table[indices] * scales).sum()})
    updater, passes = Updater(model, steps=30), Batches(model, dataset.splits["train"]).passes(np.arange(4), 1)
    gradients = set()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(4)
    for step in range(30):
        table.grad = None
        updater.step(step, passes)
        gradients.add(table.grad.numpy().tobytes())
    assert len(gradients) == 1
    assert not torch.are_deterministic_algorithms_enabled()
