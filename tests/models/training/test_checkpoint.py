from pathlib import Path

import pytest
import torch
from safetensors import safe_open

from czsl_models.core.results import Epoch, Metrics
from czsl_models.errors import InputError
from czsl_models.training import checkpoint
from czsl_models.training.checkpoint import Checkpoint, best_and_latest, latest_checkpoint, save_checkpoint
from czsl_models.training.loop import Reporter, train


def scored(*scores):
    val = Metrics(**dict.fromkeys(Metrics.model_fields, 1))
    return [Epoch(number=n, losses={}, val=val, score=score, seconds=1) for n, score in enumerate(scores, 1)]


def assert_same(found, expected):
    assert found.history == expected.history
    torch.testing.assert_close((found.weights, found.optimizers), (expected.weights, expected.optimizers))


def after(epochs):
    weights = {"a/b": torch.full((50,), float(epochs)), "none": torch.empty(0, 3)}
    return Checkpoint(weights, {"loss/0/step": torch.tensor(7.0)}, best_and_latest(scored(*[1] * epochs)))


@pytest.fixture
def latest(tmp_path):
    for epochs in (1, 2, 3):
        save_checkpoint(after(epochs), tmp_path)
    return tmp_path / "checkpoints" / "odd.safetensors"


def test_the_last_two_are_kept_and_the_later_is_read(latest, tmp_path):
    assert len(list(latest.parent.iterdir())) == 2
    assert_same(latest_checkpoint(tmp_path), after(3))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:40], lambda _: b"", lambda data: data[:-64] + bytes(64)]
)
def test_a_damaged_one_gives_way_to_the_one_before(latest, tmp_path, damage, caplog):
    latest.write_bytes(damage(latest.read_bytes()))
    assert_same(latest_checkpoint(tmp_path), after(2))
    assert "odd.safetensors is damaged" in caplog.text


def test_a_newer_format_is_refused_and_not_passed_over(latest, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        latest_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("scores", "kept"), [((1,), [1]), ((1, 2, 3), [3]), ((1, 3, 2, 2), [2, 4]), ((3, 1, 3), [1, 3])]
)
def test_the_history_is_the_first_best_epoch_and_the_latest(scores, kept):
    assert [epoch.number for epoch in best_and_latest(scored(*scores))] == kept


def test_format_1_is_read_with_the_score_that_selected_its_epochs():
    start = latest_checkpoint(Path(__file__).parents[2] / "format_1")
    assert (start.epochs, len(start.history) <= 2) == (3, True)
    assert all(epoch.score == epoch.val.auc_exact for epoch in start.history)


def test_a_checkpoint_does_not_grow_with_the_epochs(make_model, dataset, tmp_path):
    model = make_model({"model": {"name": "probe"}, "epochs": 30})
    epochs = train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter())
    assert latest_checkpoint(tmp_path).history == best_and_latest(epochs[:-1])
    with safe_open(tmp_path / "checkpoints" / "odd.safetensors", "pt") as file:
        assert file.metadata()["format_version"] == "2"
        assert file.metadata()["history"].count("number") <= 2


@pytest.mark.parametrize(
    ("go_on", "expected", "trained"), [(True, ["epoch 2", *range(13, 19), "epoch 3"], [3]), (False, ["epoch 2"], [])]
)
def test_a_resumed_loop_reports_the_latest_epoch_and_takes_only_the_missing_steps(
    make_model, dataset, tmp_path, go_on, expected, trained
):
    heard, splits = [], (dataset.splits["train"], dataset.splits["val"])

    class Listener(Reporter):
        def step(self, done, total):
            heard.append(done)

        def epoch(self, epoch):
            heard.append(f"epoch {epoch.number}")
            return go_on

    train(make_model(), *splits, tmp_path, Reporter())
    epochs = train(make_model(), *splits, tmp_path, Listener(), latest_checkpoint(tmp_path))
    assert (heard, [epoch.number for epoch in epochs]) == (expected, trained)


@pytest.mark.parametrize(("stored_best", "is_saved"), [(101, False), (-1, True)])
def test_a_resumed_loop_saves_an_epoch_only_if_it_beats_the_stored_best(
    make_model, dataset, tmp_path, stored_best, is_saved
):
    model = make_model()
    start = Checkpoint(model.state_dict(), {}, scored(stored_best, -2))
    train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter(), start)
    assert (tmp_path / "model.json").exists() == is_saved
