import shutil

import pytest

from czsl_models.eva import EvaConfig
from czsl_models.settings import Settings
from czsl_platform.cli.live import LiveTable
from czsl_platform.run_folder import RunFolder
from czsl_platform.search.ledger import Ledger
from czsl_platform.search.proposer import FixedTrials
from czsl_platform.tracking import Tracker
from tests.platform.commands import mlflow_runs


def test_when_the_run_folder_cannot_be_written_mlflow_still_learns_of_every_end(tmp_path):
    folder, tracker = RunFolder.claim(tmp_path / "run", ""), Tracker(None, tmp_path)
    ledger = Ledger(
        Settings(model=EvaConfig()), FixedTrials({0: {}, 1: {}}, None), folder, tracker, LiveTable("", 2, None)
    )

    def lose_the_disk():
        with tracker.parent_run("run", {}, {}):
            ledger.start()
            ledger.start()
            shutil.rmtree(folder.path / "trials")
            (folder.path / "trials").touch()
            ledger.abandon_running()

    with pytest.raises(NotADirectoryError):
        lose_the_disk()
    _, runs = mlflow_runs(tracker.location["tracking_uri"])
    assert {name: run.info.status for name, run in runs.items()} == {
        "run": "FAILED",
        "trial-0": "KILLED",
        "trial-1": "KILLED",
    }
