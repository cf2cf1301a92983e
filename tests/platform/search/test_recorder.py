import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from czsl_models import Range
from czsl_models.core.settings import Settings
from czsl_models.eva import EvaConfig
from czsl_platform.cli.live import LiveTable
from czsl_platform.runs.folder import RunFolder
from czsl_platform.search.recorder import Ledger
from czsl_platform.search.optuna_search import OptunaSearch
from czsl_platform.search.proposer import Limits
from czsl_platform.search.tuner import LedgerAsha
from czsl_platform.tracking.store import sqlite_uri
from czsl_platform.tracking.tracker import Tracker
from tests.platform.commands import epoch, mlflow_runs

SETTINGS = Settings(model=EvaConfig(), epochs=2)
BETA = "model.fusion_weight"


@pytest.fixture
def command(tmp_path, mlflow_store):
    """Each call is as a new process on the same run."""

    @contextmanager
    def start(name="run", trials=8):
        folder, tracker = RunFolder(tmp_path / name), Tracker(None, mlflow_store)
        folder.path.mkdir(exist_ok=True)
        with folder.using_scratch(), tracker.parent_run(name, name, {}, {}):
            search = OptunaSearch(SETTINGS, {BETA: Range(0.0, 1.0)}, folder, Limits(trials))
            yield Ledger(SETTINGS, search, folder, tracker, LiveTable("", trials, None))

    return start


def finish(ledger, count):
    for _ in range(count):
        trial = ledger.start()
        while len(trial.history) < 2:
            ledger.add_epoch(trial, epoch(len(trial.history) + 1, trial.params[BETA]), {}, len(trial.history) == 1)
    return [trial.params for trial in ledger.trials.values()]


def test_a_search_that_is_broken_off_proposes_what_an_unbroken_one_does(command):
    with command("unbroken") as ledger:
        expected = finish(ledger, 8)
    with command() as ledger:
        finish(ledger, 2)
        ledger.add_epoch(ledger.start(), epoch(1, expected[2][BETA]), {}, is_last=False)
    with command() as ledger:
        assert ledger.remaining == 6
        finish(ledger, 4)
    with command() as ledger:
        assert finish(ledger, 2) == expected
    assert len({params[BETA] for params in expected}) == 8


def test_asha_remembers_its_rungs(command):
    with command() as ledger:
        finish(ledger, 1)
    with command() as ledger:
        asha, trials = LedgerAsha(ledger, grace=1, longest=2), [ledger.start(), ledger.start()]
        verdicts = [
            asha.on_trial_result(None, SimpleNamespace(config={"id": trial.id}), {"epoch": 1, "val_auc": area})
            for trial, area in zip(trials, (0.4, 0.6), strict=True)
        ]
    assert verdicts == ["STOP", "CONTINUE"]


def test_a_failed_trial_is_tried_again_from_its_checkpoint_and_a_diverged_one_is_not(command, tmp_path):
    with command() as ledger:
        for status in ("diverged", "failed"):
            ledger.add_epoch(trial := ledger.start(), epoch(1, 1.0), {"checkpoints/odd.safetensors": b"x"}, False)
            ledger.end(trial, status, "at s3://me:hunter2@bucket", "traceback")
    assert [len(RunFolder(tmp_path / "run").checkpoints(number)) for number in (0, 1)] == [0, 1]
    assert "hunter2" not in (tmp_path / "run/trials/1/trial.json").read_text()
    with command() as ledger:
        assert [(trial.id, len(trial.history), trial.error) for trial in (ledger.start(), ledger.start())] == [
            (1, 1, None),
            (2, 0, None),
        ]


def test_when_the_run_folder_cannot_be_written_mlflow_still_learns_of_every_end(command, tmp_path, mlflow_store):
    def lose_the_disk():
        with command() as ledger:
            ledger.start()
            ledger.start()
            shutil.rmtree(tmp_path / "run/trials")
            (tmp_path / "run/trials").touch()
            ledger.abandon_running()

    with pytest.raises(NotADirectoryError):
        lose_the_disk()
    _, runs = mlflow_runs(sqlite_uri(mlflow_store / "mlflow.db"))
    statuses = {name: run.info.status for name, run in runs.items()}
    assert statuses == {"run": "FAILED", "trial-0": "KILLED", "trial-1": "KILLED"}
