import shutil
from contextlib import contextmanager
from itertools import product

import optuna
import pytest

from czsl_models import Choice, InputError, Range
from czsl_platform.runs import folder as folder_module
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.search_space import exact_text
from czsl_platform.runs.trial import Failure
from czsl_platform.search.optuna_search import OptunaSearch
from czsl_platform.search.progress import TrialProgress
from czsl_platform.search.recorder import TrialRecorder
from tests.platform.commands import epoch, run_spec

BETA, RANK = "model.fusion_weight", "model.rank"
GRID = {BETA: Choice(0.1, 0.5, 0.9, 1.0), RANK: Choice(8, 64)}
SAMPLERS = {
    "tpe": lambda: ("tpe", {BETA: Range(0.0, 1.0)}),
    "random": lambda: ("random", {BETA: Range(0.0, 1.0)}),
    "optuna's quasi-random": lambda: (optuna.samplers.QMCSampler(seed=0, scramble=True), {BETA: Range(0.0, 1.0)}),
    "grid": lambda: ("grid", GRID),
    "optuna's grid": lambda: (optuna.samplers.GridSampler({name: each.values for name, each in GRID.items()}), GRID),
    "optuna's brute force": lambda: (optuna.samplers.BruteForceSampler(seed=0), GRID),
}


@pytest.fixture
def tracked():
    return {}


@pytest.fixture
def command(tmp_path, tracked):
    """Each call is as a new process on the same run."""

    @contextmanager
    def start(name="run", sampler="tpe", epochs=2, trials=8, seconds=None, **options):
        (chosen, space), folder = SAMPLERS[sampler](), RunFolder(tmp_path / name)
        spec = run_spec(epochs=epochs, trials=trials, search=[exact_text(*each) for each in space.items()], **options)
        folder.path.mkdir(exist_ok=True)
        with folder.using_scratch():
            search, progress = OptunaSearch(spec, folder, chosen), TrialProgress("", spec, trials)
            yield TrialRecorder(
                spec, search, folder, progress, lambda each: tracked.update({each.id: each.status}), seconds
            )

    return start


def finish(recorder, count):
    for _ in range(count):
        trial = recorder.start()
        while trial and recorder.add_epoch(trial, epoch(len(trial.history) + 1, trial.params[BETA])):
            pass
    return [trial.params for trial in recorder.trials.values()]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_search_that_is_broken_off_proposes_what_an_unbroken_one_does(command, sampler):
    with command("unbroken", sampler) as recorder:
        expected = finish(recorder, 8)
    with command(sampler=sampler) as recorder:
        finish(recorder, 2)
        recorder.add_epoch(recorder.start(), epoch(1, expected[2][BETA]))
    with command(sampler=sampler) as recorder:
        assert recorder.remaining == 6
        finish(recorder, 4)
    with command(sampler=sampler) as recorder:
        assert finish(recorder, 2) == expected
    assert len({tuple(params.values()) for params in expected}) == 8


def test_tpe_learns_from_the_results_and_random_does_not(command):
    means = {}
    for sampler in ("tpe", "random"):
        with command(sampler, sampler, trials=30) as recorder:
            means[sampler] = sum(params[BETA] for params in finish(recorder, 30)[10:]) / 20
    assert means["random"] < 0.65 < means["tpe"]


def test_a_grid_starts_at_the_given_values(command):
    with command(sampler="grid") as recorder:
        first, *_ = points = [tuple(params.values()) for params in finish(recorder, 8)]
    assert (first, set(points)) == ((0.5, 64), set(product(*(each.values for each in GRID.values()))))


@pytest.mark.parametrize("sampler", ["optuna's grid", "optuna's brute force"])
def test_a_sampler_that_has_tried_everything_ends_the_search(command, sampler):
    for _ in range(2):
        with command(sampler=sampler, trials=12) as recorder:
            assert len(finish(recorder, 12)) == 8


def test_an_earlier_trial_that_lies_outside_the_space_is_refused(command):
    with command(sampler="random") as recorder:
        finish(recorder, 2)
    with pytest.raises(InputError, match="does not fit the search"), command(sampler="grid"):
        pass


def test_the_scheduler_knows_the_trials_of_earlier_commands(command):
    with command() as recorder:
        finish(recorder, 1)
    with command(scheduler="asha", grace_epochs=1) as recorder:
        assert [recorder.add_epoch(recorder.start(), epoch(1, area)) for area in (0.4, 0.6)] == [False, True]
        assert [trial.status for trial in recorder.folder.read_trials()] == ["completed", "stopped", "running"]


def test_a_trial_that_the_budget_cuts_is_unfinished_and_goes_on_from_its_checkpoint(command):
    with command(epochs=3, seconds=1e-9) as recorder:
        cut = recorder.start()
        recorder.folder.put_trial_files(0, {"checkpoints/odd.safetensors": b"x"})
        assert not recorder.add_epoch(cut, epoch(1, 1.0))
        assert (cut.status, cut.usable, recorder.start()) == ("interrupted", False, None)
    with command(epochs=3, seconds=0) as recorder:
        assert recorder.start() is None
    with command(epochs=3) as recorder:
        again = recorder.start()
        assert (again.id, len(again.history), len(recorder.folder.checkpoints(0))) == (0, 1, 1)


def test_a_late_epoch_writes_no_more_than_an_early_one(command, monkeypatch):
    sizes, write = [], folder_module.write_json
    monkeypatch.setattr(
        folder_module, "write_json", lambda path, value: (write(path, value), sizes.append(path.stat().st_size))
    )
    with command(epochs=300) as recorder:
        trial, written = recorder.start(), []
        for number in range(1, 300):
            sizes.clear()
            recorder.add_epoch(trial, epoch(number, 1.0))
            written.append(sum(sizes))
        assert recorder.folder.read_trial(0).history == trial.history
    assert 0 < max(written) < 1.1 * written[0]


def test_a_failed_trial_is_tried_again_from_its_checkpoint_and_a_diverged_one_is_not(command, tmp_path):
    with command() as recorder:
        for status in ("diverged", "failed"):
            trial = recorder.start()
            recorder.folder.put_trial_files(trial.id, {"checkpoints/odd.safetensors": b"x"})
            recorder.add_epoch(trial, epoch(1, 1.0))
            recorder.fail(trial, Failure(status, "at s3://me:hunter2@bucket", "traceback"))
    assert [len(RunFolder(tmp_path / "run").checkpoints(number)) for number in (0, 1)] == [0, 1]
    assert "hunter2" not in (tmp_path / "run/trials/1/trial.json").read_text()
    with command() as recorder:
        started = [(trial.id, len(trial.history), trial.error) for trial in (recorder.start(), recorder.start())]
    assert started == [(1, 1, None), (2, 0, None)]


def test_when_the_run_folder_cannot_be_written_mlflow_is_still_told_of_every_end(command, tmp_path, tracked):
    with command() as recorder:
        recorder.start()
        recorder.start()
        shutil.rmtree(tmp_path / "run/trials")
        (tmp_path / "run/trials").touch()
        with pytest.raises(NotADirectoryError):
            recorder.interrupt_running()
    assert tracked == {0: "interrupted", 1: "interrupted"}
