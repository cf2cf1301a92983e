import pytest
import torch

from czsl_models.errors import InputError
from czsl_models.training import checkpoint
from czsl_models.training.checkpoint import Checkpoint, latest_checkpoint, save_checkpoint
from czsl_models.training.loop import Reporter, train


def after(epochs):
    weights = {"a/b": torch.full((50,), float(epochs)), "none": torch.empty(0, 3)}
    return Checkpoint(weights, {"loss/0/step": torch.tensor(7.0)}, [{"number": n + 1} for n in range(epochs)])


@pytest.fixture
def latest(tmp_path):
    for epochs in (1, 2, 3):
        save_checkpoint(after(epochs), tmp_path)
    return tmp_path / "checkpoints" / "odd.safetensors"


def test_the_last_two_are_kept_and_the_later_is_read(latest, tmp_path):
    assert len(list(latest.parent.iterdir())) == 2
    torch.testing.assert_close(vars(latest_checkpoint(tmp_path)), vars(after(3)))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:40], lambda _: b"", lambda data: data[:-64] + bytes(64)]
)
def test_a_damaged_one_gives_way_to_the_one_before(latest, tmp_path, damage, caplog):
    latest.write_bytes(damage(latest.read_bytes()))
    torch.testing.assert_close(vars(latest_checkpoint(tmp_path)), vars(after(2)))
    assert "odd.safetensors is damaged" in caplog.text


def test_a_newer_format_is_refused_and_not_passed_over(latest, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        latest_checkpoint(tmp_path)


def test_a_resumed_loop_tells_of_the_stored_epochs_and_takes_only_the_missing_steps(make_model, dataset, tmp_path):
    heard, splits = [], (dataset.splits["train"], dataset.splits["val"])

    class Listener(Reporter):
        def step(self, done, total):
            heard.append(done)

        def epoch(self, epoch):
            heard.append(f"epoch {epoch.number}")
            return True

    train(make_model(), *splits, tmp_path, Reporter())
    train(make_model(), *splits, tmp_path, Listener(), latest_checkpoint(tmp_path))
    assert heard == ["epoch 1", "epoch 2", *range(13, 19), "epoch 3"]
