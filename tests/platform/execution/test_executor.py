import json
import os
import subprocess
import sys

import pytest
import torch

import czsl
from czsl_models.core.model_config import register_model
from czsl_platform import main
from czsl_platform.runs.folder import RunFolder
from tests.own_model import SOURCE, composer

DEBUGGED = """
import sys

class Debugged(Composer):
    def prepare(self, train):
        print("about to stop")
        answer = 6 * 7
        breakpoint()
        assert "ray" not in sys.modules
"""


@pytest.mark.slow
def test_print_and_breakpoint_work_without_ray_and_quitting_the_debugger_interrupts(small_flags, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE + DEBUGGED)
    command = [sys.executable, "-c", "import czsl_platform; raise SystemExit(czsl_platform.main())", "sweep"]
    command += ["mine:Debugged", *small_flags, "--epochs", "1", "--trials", "2", "--out", "run"]
    env = os.environ | {"PYTHONBREAKPOINT": ""}  # a test that has called `ray.init` leaves Ray's debugger there
    typed = "p answer\ncontinue\nquit\n"
    ended = subprocess.run(command, input=typed, env=env, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 130, ended.stderr
    assert ended.stdout.count("about to stop") == 2
    assert "(Pdb) 42" in ended.stdout
    assert f"To carry on: czsl resume {tmp_path / 'run'} --in-process" in ended.stderr
    assert list(czsl.open_run("run").trials.status) == ["completed", "interrupted"]


def test_an_exception_fails_its_trial_once_with_its_traceback_and_json_stays_clean(small_flags, tmp_path, capsys):
    class Faulty(composer()):
        def prepare(self, train):
            print("preparing", self.settings.seed)
            return 1 / (self.settings.seed == 2)

    assert main(["ablate", register_model(Faulty), *small_flags, "--epochs", "1", "--out", "run", "--json"]) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["rows"][0]["trials"] == [2]
    assert [errors.count(text) for text in ("preparing 0", "failed: ZeroDivisionError", "Traceback")] == [1, 2, 1]
    assert "return 1 / (self.settings.seed == 2)" in (tmp_path / "run/trials/1/error.txt").read_text()


def test_a_full_disk_ends_the_run_and_not_just_a_trial(small, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(RunFolder, "put_trial_files", full)
    with pytest.raises(OSError, match="No space left"):
        czsl.sweep("probe", **small, out="run")
    assert list(czsl.open_run("run").trials.status) == ["interrupted"]


@pytest.mark.parametrize(
    ("method", "lost_records", "repeated"),
    [("put_trial_files", 0, [3]), ("write_epoch", 0, []), ("write_trial", 0, []), ("write_epoch", 1, [1, 2, 3])],
    ids=["before the checkpoint", "before the epoch's record", "before the trial's record", "with records lost"],
)
def test_wherever_an_epoch_is_cut_short_a_resume_ends_with_the_same_weights(
    small, monkeypatch, method, lost_records, repeated
):
    trained = []

    class Counted(composer()):
        def forward(self, batch):
            trained.append(batch.epoch)
            return super().forward(batch)

    def cut_short(*arguments):
        if 3 in trained:
            raise KeyboardInterrupt
        original(*arguments)

    unbroken, original = czsl.train(Counted, **small, epochs=5), getattr(RunFolder, method)
    trained.clear()
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, method, cut_short)
        patch.setattr("czsl_platform.search.recorder.TrialRecorder.interrupt_running", lambda _: None)  # as in a kill
        with pytest.raises(KeyboardInterrupt):
            czsl.train(Counted, **small, epochs=5, out="run")
    record = unbroken.folder.parent.parent / "run/trials/0/trial.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"epochs": 2 - lost_records}))
    trained.clear()
    resumed = czsl.resume("run", in_process=True)
    assert sorted(set(trained)) == [*repeated, 4, 5]
    assert resumed.summary["best"] == unbroken.summary["best"]
    assert len({(run.folder / "best/weights.safetensors").read_bytes() for run in (resumed, unbroken)}) == 1


def test_a_plotted_part_of_the_loss_that_is_not_a_number_is_left_out(small, caplog):
    class Plotting(composer()):
        def forward(self, batch):
            return super().forward(batch) | {"part": torch.tensor(float("nan"))}

    run = czsl.train(Plotting, **small, epochs=1)
    assert RunFolder(run.folder).read_trial(0).history[0].losses.keys() == {"loss"}
    assert "does not record part" in caplog.text
