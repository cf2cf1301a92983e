from dataclasses import replace

import pytest
import torch

from czsl_models.core.model import Primitives, build_model
from czsl_models.core.results import SelectionMetric
from czsl_models.errors import DivergedError
from czsl_models.evaluation.assessor import Assessor
from czsl_models.saved.model import load_model
from czsl_models.training.loop import Reporter, train, validate
from tests.small import CPU


@pytest.fixture
def fit(dataset, tmp_path):
    return lambda model, reporter=None: train(
        model, dataset.splits["train"], dataset.splits["val"], tmp_path, reporter or Reporter()
    )


def test_a_small_task_is_learned_and_the_backbone_does_not_change(make_model, fit, dataset, caplog):
    model = make_model({"epochs": 10})
    towers = torch.nn.ModuleList([model.backbone.image, model.backbone.text])
    before = {name: tensor.clone() for name, tensor in towers.state_dict().items()}
    assert validate(model, dataset.splits["val"]).auc_exact < 30
    history = fit(model)
    assert history[-1].val.auc_exact > 60
    assert history[-1].losses["loss"] < history[0].losses["loss"] / 3
    torch.testing.assert_close(towers.state_dict(), before, atol=0, rtol=0)
    assert all(weight.grad is None for weight in towers.parameters())
    assert "chance" not in caplog.text


def test_the_best_epoch_is_kept_and_not_the_last(make_model, fit, dataset, tmp_path):
    model = make_model({"epochs": 6})

    class Spoiler(Reporter):
        def step(self, done, total):
            if done == total:
                torch.nn.init.constant_(model.prompts.states, 0.1)
                torch.nn.init.constant_(model.prompts.objects, 0.1)

    history = fit(model, Spoiler())
    best = max(history, key=lambda epoch: epoch.val.auc_exact)
    assert best.val.auc_exact > history[-1].val.auc_exact
    assert validate(load_model(tmp_path, CPU).model, dataset.splits["val"]) == best.val


@pytest.mark.parametrize("metric", ["auc_exact", "object_acc", "open/hm", "feasible/auc"])
@pytest.mark.parametrize("names", [None, Primitives(torch.eye(3) + 1, torch.ones(3, 3).tril())])
def test_tuning_the_saved_epoch_gives_the_highest_score_of_the_loop(make_model, dataset, tmp_path, metric, names):
    metric, splits = SelectionMetric.parse(metric), (dataset.splits["train"], dataset.splits["val"])
    epochs = train(make_model({"epochs": 4}), *splits, tmp_path, Reporter(), metric=metric, names=names)
    best = max(epochs, key=lambda epoch: epoch.score)
    saved = load_model(tmp_path, CPU)
    assert validate(saved.model, dataset.splits["val"]) == best.val
    assert metric.of(Assessor(saved, dataset).tune([], names, metric).results[metric.world]) == best.score


@pytest.mark.parametrize(("world", "candidates"), [("closed", [8]), ("open", [8, 9]), ("feasible", [8, 9])])
def test_the_open_world_is_scored_only_if_it_selects_and_then_once(make_model, dataset, tmp_path, world, candidates):
    model, scored = make_model({"epochs": 1}), []
    score = model.score
    model.score = lambda features, pairs: scored.append(len(pairs.texts)) or score(features, pairs)
    train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter(), metric=SelectionMetric(world))
    assert scored == candidates


def test_a_model_with_nothing_to_train_reads_no_training_picture(make_model, dataset, tmp_path):
    pictures = dataset.splits["train"]
    unreadable = replace(pictures, digests=("changed",) * len(pictures))
    model = make_model({"model": {"name": "zero-shot"}, "epochs": 1})
    (epoch,) = train(model, unreadable, dataset.splits["val"], tmp_path, Reporter())
    assert (epoch.losses, (tmp_path / "model.json").exists()) == ({}, True)


def test_the_seed_fixes_the_result(make_model, fit):
    def weights(seed):
        model = make_model({"seed": seed, "epochs": 2, "model.token_dropout": 0.3, "pictures.rotation": 5})
        torch.seed()
        fit(model)
        return torch.cat([weight.flatten() for weight in model.parameters()])

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


def test_the_reporter_hears_every_step_in_training_mode_and_can_stop_the_loop(make_model, fit):
    model, steps = make_model({"epochs": 5}), []

    class Stopper(Reporter):
        def step(self, done, total):
            steps.append((done, total, model.training))

        def epoch(self, epoch):
            return epoch.number < 2

    assert len(fit(model, Stopper())) == 2
    assert steps == [(done, 30, True) for done in range(1, 13)]


def test_divergence_stops_the_loop(make_model, fit):
    with pytest.raises(DivergedError, match="learning-rate"):
        fit(make_model({"train.learning_rate": 1e30}))


def test_training_that_stays_at_chance_is_reported_early(make_model, dataset, tmp_path, caplog):
    val, warned = dataset.splits["val"], []
    all_alike = replace(val, paths=val.paths[:1] * len(val), digests=val.digests[:1] * len(val))

    class Listener(Reporter):
        def epoch(self, epoch):
            warned.append("chance is 14.3%" in caplog.text)
            return epoch.number < 3

    train(make_model({"epochs": 15}), dataset.splits["train"], all_alike, tmp_path, Listener())
    assert warned == [False, False, True]


@pytest.mark.parametrize(
    "changes", [{"train.precision": "bfloat16"}, {"model.primitive_form": "literal"}, {"model.prefix": ""}]
)
def test_other_forms_of_training_lower_the_loss(make_model, fit, changes):
    first, _, last = fit(make_model(changes))
    assert last.losses["pair"] < first.losses["pair"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_gives_the_cpus_losses_and_learns_in_its_own_precision(make_model, fit, dataset):
    def on_gpu(changes):
        return build_model(make_model(changes).settings, dataset.vocabulary, torch.device("cuda"))

    assert fit(on_gpu({"epochs": 1}))[0].losses == pytest.approx(fit(make_model({"epochs": 1}))[0].losses, rel=0.02)
    assert fit(on_gpu({"epochs": 10, "train.precision": "auto"}))[-1].val.auc_exact > 60
