"""A run's folder, which only the driver writes. `docs/formats.md` describes each file."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from czsl_models.config import explain
from czsl_models.core.model_files import MODEL_FILES, read_model_files
from czsl_models.core.results import Epoch, Record
from czsl_models.errors import DamagedFileError, DamagedModelError, InputError
from czsl_models.io.checksums import CHECKSUM, checksum, has_changed
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.files import Files, write_bytes, write_files, write_json
from czsl_models.training import CHECKPOINTS
from czsl_platform.runs.info import RunInfo
from czsl_platform.runs.json_files import read_json
from czsl_platform.runs.places import DATABASE, RUNS, persistent_path, sqlite_file
from czsl_platform.runs.records import StoredTrial, StudySummary, SweepSummary
from czsl_platform.runs.trial import Trial

if TYPE_CHECKING:
    from czsl_platform.runs.storage import Storage

Stored = TypeVar("Stored", bound=Record)

FORMAT_VERSION = 1
RUN_FILE, CONFIG_FILE, SUMMARY_FILE = "run.json", "config.json", "summary.json"
SWEEP_FILE, STUDY_FILE = "sweep.json", "study.json"
REPORT_FILE, JOURNAL_FILE = "report.html", "optuna.journal"
ERROR_FILE, OUTPUT_FILE = "error.txt", "output.txt"  # of a trial
# Of the files that are read without a typed record: the keys that are looked up.
NEEDED: dict[str, dict[str, type]] = {
    CONFIG_FILE: {"model.name": str, "data": str, "backbone": str},
    SWEEP_FILE: {"settings": dict},
    STUDY_FILE: {"settings": dict, "study": str, "rows": list},
    "pictures.json": {"pictures": list},
}
NEVER_REPAIRED = (RUN_FILE, CONFIG_FILE, SWEEP_FILE, STUDY_FILE)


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
        stored = as_stored(content)
        if name == CONFIG_FILE:  # users edit it, and give it to --config
            del stored[CHECKSUM]
        write_json(self.path / name, stored)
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

    def remove_folder(self, name: str) -> None:
        if (self.path / name).exists():
            if self.storage:
                self.storage.delete_folder(name)
            shutil.rmtree(self.path / name)

    def read(self, name: str, changed_ok: bool = False) -> dict[str, Any]:
        """`run.json` decides no result, and its places may be edited. So a change to it is left to a warning."""
        content = read_json(self.path / name, FORMAT_VERSION, NEEDED.get(name, {}), _advice(name))
        if has_changed(content) and not (changed_ok or name == RUN_FILE):
            raise DamagedFileError(f"{self.path / name} is damaged (its checksum is wrong).", _advice(name))
        if name == CONFIG_FILE and "top" in content and "trials" not in content:  # which marks a sweep's
            raise DamagedFileError(f"{self.path / name} is damaged (the key 'trials' is missing).", _advice(name))
        return content

    def read_record(self, name: str, kind: type[Stored]) -> Stored:
        try:
            return kind.model_validate(self.read(name))
        except (ValidationError, KeyError, TypeError) as error:
            cause = explain(error).splitlines()[0][:200] if isinstance(error, ValidationError) else repr(error)
            raise DamagedFileError(f"{self.path / name} is damaged ({cause}).", _advice(name)) from None

    def info(self) -> RunInfo:
        """If its MLflow store has moved with it, that is now the one beside it, which needs no URI."""
        if not self.has(RUN_FILE):
            raise InputError(f"{self.path} is not a run's folder: it has no {RUN_FILE}")
        info, beside = self.read_record(RUN_FILE, RunInfo), self.path.resolve().parent / DATABASE
        store = sqlite_file(info.tracking_uri)
        if store and store != beside and store.name == DATABASE and beside.is_file():
            place = self.recorded_place()
            if not store.exists() or (place and place.parent == store.parent):
                return info.model_copy(update={"tracking_uri": None})
        return info

    def recorded_place(self) -> Path | None:
        """Where the run says that it is. The first release says so only in the summary."""
        for name in (RUN_FILE, SUMMARY_FILE):
            with suppress(DamagedFileError):
                if isinstance(place := self.read(name).get("folder"), str):
                    return Path(place)
        return None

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

    def trial_numbers(self) -> list[int]:
        """With those whose record is lost."""
        names = {path.parent.name for path in self.path.glob("trials/*/[!.]*")}
        return sorted(map(int, filter(str.isdecimal, names)))

    def read_trials(self) -> list[Trial]:
        return [self.read_trial(number) for number in self.trial_numbers()]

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
        path = self.path / f"trials/{trial}/{OUTPUT_FILE}"
        with naming_full_disk(path.parent), path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)

    def read_model(self, trial: int) -> Files:
        try:
            return read_model_files(self.path / f"trials/{trial}")
        except DamagedModelError as error:
            raise DamagedModelError(error.fault, f"`{self.resume_command}` repairs it, or trains it again.") from None

    def checkpoints(self, trial: int) -> list[Path]:
        return sorted(self.path.glob(f"trials/{trial}/{CHECKPOINTS}/*.safetensors"))

    def put_trial_files(self, trial: int, files: Files) -> None:
        """The model goes first, so that no checkpoint tells of a best epoch that was not saved."""
        self._put_model(f"trials/{trial}", files)
        for name in files:
            if name not in MODEL_FILES:
                self.put(f"trials/{trial}/{name}", files[name])

    def drop_resume_files(self, trial: int) -> None:
        """The checkpoints and the epochs' own files, once the trial is over."""
        for name in (CHECKPOINTS, "epochs"):
            self.remove_folder(f"trials/{trial}/{name}")

    def keep_winner(self, trial: int) -> None:
        self.put_best(self.read_model(trial))

    def put_best(self, model: Files) -> None:
        self._put_model("best", model)

    def _put_model(self, place: str, files: Files) -> None:
        """An earlier model stays whole until both files of this one are written."""
        model = {f"{place}/{name}": files[name] for name in MODEL_FILES if name in files}
        write_files(self.path, model)
        if self.storage:
            self.storage.upload_together(self.path, list(model))

    @contextmanager
    def using_scratch(self) -> Iterator[None]:
        for leftover in list(self.path.rglob(".*.partial")):  # of a killed process, as is any scratch folder
            if leftover.is_file():
                leftover.unlink()
            else:
                shutil.rmtree(leftover, ignore_errors=True)
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)


def as_stored(content: Record | dict[str, Any]) -> dict[str, Any]:
    """What a JSON file holds of a record."""
    values = content.model_dump(mode="json") if isinstance(content, Record) else content
    stored = {"format_version": FORMAT_VERSION, **values}
    return stored | {CHECKSUM: checksum(stored)}


def _advice(name: str) -> str:
    return "Restore it, or start a new run." if name in NEVER_REPAIRED else "Restore it, or `czsl resume` the run."


def _epoch_file(trial: int, epoch: int) -> str:
    return f"trials/{trial}/epochs/{epoch}.json"
