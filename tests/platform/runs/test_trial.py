import json

import pytest
import torch

from czsl_models.errors import InputError, RunError
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.trial import Failure, best_first, usable_trials
from tests.platform.commands import trial


def test_trials_are_ranked_by_their_best_epoch_and_a_failed_one_is_left_out():
    trials = [
        trial(0, "completed", 50, 60, 55),
        trial(1, "diverged", 99),
        trial(2, "stopped", 70, 20),
        trial(3, "stopped", 60),
    ]
    assert [each.id for each in best_first(usable_trials(trials))] == [2, 0, 3]


def test_the_first_epoch_wins_a_tie():
    assert trial(0, "completed", 50, 60, 60).summary().best_epoch == 2


def test_with_no_usable_trial_the_first_cause_is_given():
    with pytest.raises(RunError, match=r"trial 0, failed: out of memory$"):
        usable_trials([trial(0, "failed", error="out of memory"), trial(1, "diverged", error="NaN")])


@pytest.mark.parametrize("status", ["running", "interrupted", "completed"])
def test_a_trial_reads_back_the_same(tmp_path, status):
    folder, written = RunFolder(tmp_path), trial(0, status, 50, 60, params={"a": 1, "b": 1.0, "c": True, "d": None})
    folder.write_missing_epochs(written)
    folder.write_trial(written)
    assert folder.read_trial(0) == written
    assert list(map(type, folder.read_trial(0).params.values())) == [int, float, bool, type(None)]
    assert len(json.loads((tmp_path / "trials/0/trial.json").read_text())["history"]) == 2 * (status != "running")


@pytest.mark.parametrize("text", [None, "{", '{"format_version": 2}', '{"format_version": 2, "val": 3}'])
def test_a_lost_or_damaged_epoch_is_named(tmp_path, text):
    folder, written = RunFolder(tmp_path), trial(0, "running", 50, 60)
    folder.write_missing_epochs(written)
    folder.write_trial(written)
    path = tmp_path / "trials/0/epochs/2.json"
    path.write_text(text) if text else path.unlink()
    with pytest.raises(InputError, match=r"epochs/2\.json is damaged"):
        folder.read_trial(0)


@pytest.mark.parametrize(
    ("error", "message"),
    [(lambda: torch.empty(1 << 60, dtype=torch.uint8), "Lower --train.prompt-memory"), (lambda: 1 / 0, "ZeroDivision")],
)
def test_running_out_of_memory_names_the_settings_to_change(error, message):
    with pytest.raises((RuntimeError, ZeroDivisionError)) as raised:
        error()
    assert message in Failure.of(raised.value).error
