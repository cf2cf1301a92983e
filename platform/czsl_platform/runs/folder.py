"""A run's folder, which only the driver writes. `docs/formats.md` describes each file."""

import json
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from czsl_models.config import explain
from czsl_models.core.results import Epoch, Record
from czsl_models.errors import InputError
from czsl_models.io.files import Files, write_bytes, write_json
from czsl_models.training import CHECKPOINTS
from czsl_platform.runs.info import RunInfo
from czsl_platform.runs.places import RUNS, persistent_path
from czsl_platform.runs.records import StoredTrial, StudySummary, SweepSummary
from czsl_platform.runs.trial import Trial

if TYPE_CHECKING:
    from czsl_platform.runs.storage import Storage

Stored = TypeVar("Stored", bound=Record)

FORMAT_VERSION = 1
RUN_FILE, CONFIG_FILE, SUMMARY_FILE = "run.json", "config.json", "summary.json"
SWEEP_FILE, STUDY_FILE = "sweep.json", "study.json"
REPORT_FILE, JOURNAL_FILE = "report.html", "optuna.journal"
MODEL_FILES = ("weights.safetensors", "model.json")
ERROR_FILE, OUTPUT_FILE = "error.txt", "output.txt"  # of a trial


@dataclass(frozen=True)
class RunFolder:
    path: Path  # absolute, since Ray's processes have working folders of their own
    storage: "Storage | None" = None  # gets every change at once

    @property
    def best(self) -> Path:
        return self.path / "best"

    @property
    def scratch(self) -> Path:
        """Ray's own state, and other things that no resume needs."""
        return self.path / ".scratch"

    @property
    def resume_command(self) -> str:
        words = [self.storage.uri if self.storage else str(self.path)]
        if self.storage and self.path.parent != persistent_path(RUNS):
            words += ["--out", str(self.path)]
        return f"czsl resume {shlex.join(words)}"

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def write(self, name: str, content: Record | dict[str, Any]) -> Path:
        write_json(self.path / name, as_stored(content))
        return self.publish(self.path / name)

    def put(self, name: str, content: bytes) -> Path:
        write_bytes(self.path / name, content)
        return self.publish(self.path / name)

    def publish(self, path: Path) -> Path:
        """Pass on to the storage a file that has been written in the folder."""
        if self.storage:
            self.storage.upload(path, path.relative_to(self.path).as_posix())
        return path

    def remove(self, name: str) -> None:
        if self.storage:
            self.storage.delete(name)
        (self.path / name).unlink(missing_ok=True)

    def read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        try:
            content: dict[str, Any] = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} has a newer format than this czsl reads. Upgrade czsl.")
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged or missing ({error!r}). Restore it, or start a new run.") from None
        return content

    def read_record(self, name: str, kind: type[Stored]) -> Stored:
        try:
            return kind.model_validate(self.read(name))
        except (ValidationError, KeyError, TypeError) as error:
            cause = explain(error).splitlines()[0] if isinstance(error, ValidationError) else repr(error)
            raise InputError(f"{self.path / name} is damaged ({cause}). Restore it, or start a new run.") from None

    def info(self) -> RunInfo:
        if not self.has(RUN_FILE):
            raise InputError(f"{self.path} is not a run's folder: it has no {RUN_FILE}")
        return self.read_record(RUN_FILE, RunInfo)

    def summary(self) -> SweepSummary | StudySummary:
        if not self.has(SUMMARY_FILE):
            raise InputError(f"the run in {self.path} has not finished. `{self.resume_command}` finishes it.")
        if self.has(STUDY_FILE):
            return self.read_record(SUMMARY_FILE, StudySummary)
        return self.read_record(SUMMARY_FILE, SweepSummary)

    def read_trial(self, number: int) -> Trial:
        stored = self.read_record(f"trials/{number}/trial.json", StoredTrial)
        in_own_files = range(len(stored.history) + 1, stored.epochs + 1)
        return Trial.restore(stored, [self.read_record(_epoch_file(number, each), Epoch) for each in in_own_files])

    def read_trials(self) -> list[Trial]:
        names = (path.parent.name for path in self.path.glob("trials/*/trial.json"))
        return [self.read_trial(number) for number in sorted(map(int, filter(str.isdecimal, names)))]

    def write_trial(self, trial: Trial) -> None:
        """A running trial's history is left out, so that an epoch costs the same however many came before."""
        self.write(f"trials/{trial.id}/trial.json", trial.stored(with_history=trial.status != "running"))

    def write_epoch(self, trial: int, epoch: Epoch) -> None:
        """Each epoch of a running trial has a file of its own, which must be written before the trial's."""
        self.write(_epoch_file(trial, epoch.number), epoch)

    def write_missing_epochs(self, trial: Trial) -> None:
        """Before a trial runs again, give a file to each epoch that only `trial.json` holds."""
        for epoch in trial.history:
            if not self.has(_epoch_file(trial.id, epoch.number)):
                self.write_epoch(trial.id, epoch)

    def append_output(self, trial: int, text: str) -> None:
        with (self.path / f"trials/{trial}/{OUTPUT_FILE}").open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)

    def read_model(self, trial: int) -> Files:
        paths = (self.path / f"trials/{trial}/{name}" for name in MODEL_FILES)
        return {path.name: path.read_bytes() for path in paths if path.exists()}

    def checkpoints(self, trial: int) -> list[Path]:
        return sorted(self.path.glob(f"trials/{trial}/{CHECKPOINTS}/*.safetensors"))

    def put_trial_files(self, trial: int, files: Files) -> None:
        """The model goes first, so that no checkpoint tells of a best epoch that was not saved."""
        for name in dict.fromkeys([*(name for name in MODEL_FILES if name in files), *files]):
            self.put(f"trials/{trial}/{name}", files[name])

    def drop_resume_files(self, trial: int) -> None:
        """The checkpoints and the epochs' own files, once the trial is over."""
        for name in (f"trials/{trial}/{CHECKPOINTS}", f"trials/{trial}/epochs"):
            if (self.path / name).exists():
                if self.storage:
                    self.storage.delete_folder(name)
                shutil.rmtree(self.path / name)

    def keep_winner(self, trial: int) -> None:
        """An earlier winner's description goes first, so that it never stands beside the new weights."""
        model = self.read_model(trial)
        self.remove(f"best/{MODEL_FILES[-1]}")
        for name, content in model.items():
            self.put(f"best/{name}", content)

    @contextmanager
    def using_scratch(self) -> Iterator[None]:
        for leftover in self.path.rglob(".*.partial"):  # of a killed process, as is any scratch folder
            if leftover.is_file():
                leftover.unlink()
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)


def as_stored(content: Record | dict[str, Any]) -> dict[str, Any]:
    """What a JSON file holds of a record."""
    values = content.model_dump(mode="json") if isinstance(content, Record) else content
    return {"format_version": FORMAT_VERSION, **values}


def _epoch_file(trial: int, epoch: int) -> str:
    return f"trials/{trial}/epochs/{epoch}.json"
