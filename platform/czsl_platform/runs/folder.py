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

from czsl_models import upgrade
from czsl_models.config import explain
from czsl_models.core.results import Epoch, Record
from czsl_models.errors import DamagedFileError, DamagedModelError, InputError
from czsl_models.io.checksums import CHECKSUM, checksum, has_changed
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.files import Files, remove_partial_files, write_bytes, write_files, write_json
from czsl_models.io.uris import redacted, without_credentials
from czsl_models.saved.files import MODEL_FILES, read_model_files
from czsl_models.training import CHECKPOINTS
from czsl_platform.runs.paths import DATABASE, RUNS, persistent_path, sqlite_file
from czsl_platform.runs.records import FitSummary, RunInfo, StoredSpec, StoredTrial, Summary
from czsl_platform.runs.trial import Trial

if TYPE_CHECKING:
    from czsl_platform.runs.storage import Storage

Stored = TypeVar("Stored", bound=Record)

FORMAT_VERSION = 3
RUN_FILE, SPEC_FILE, CONFIG_FILE, SUMMARY_FILE = "run.json", "spec.json", "config.json", "summary.json"
SPLIT_FILE, PICTURES_FILE, INSIGHTS_FILE = "split.csv", "pictures.json", "insights.json"
REPORT_FILE, JOURNAL_FILE, THUMBNAILS_FILE = "report.html", "optuna.journal", "thumbnails.json"
HELD_OUT_FILE, SHOTS_FILE = "held_out.csv", "shots.json"  # of a fit
# In a trial's folder:
TRIAL_FILE, ERROR_FILE, OUTPUT_FILE = "trial.json", "error.txt", "output.txt"
EVALUATION_FILES = RESULTS_FILE, JACKKNIFE_FILE, PREDICTIONS_FILE = "results.json", "jackknife.json", "predictions.csv"


@dataclass(frozen=True)
class RunFolder:
    path: Path  # absolute, since Ray's processes have working folders of their own
    storage: "Storage | None" = None  # every change is also written there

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
        """Write a JSON file, with its format's version and a checksum."""
        values = content.model_dump(mode="json") if isinstance(content, Record) else content
        if name in (RUN_FILE, SUMMARY_FILE):  # the other files hold the settings that a resume trains with
            values = redacted(values)
        stored = as_stored(values)
        if name == CONFIG_FILE:  # users edit it, and give it to --config
            del stored[CHECKSUM]
        write_json(self.path / name, stored)
        return self.publish(self.path / name)

    def put(self, name: str, content: bytes) -> Path:
        """Write any other file."""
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

    def read_as_stored(self, name: str) -> dict[str, Any]:
        """A JSON file in its own format. `run.json` decides no result, so it is read even if it has been edited."""
        path = self.path / name
        try:
            content: dict[str, Any] = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} has a newer format than this czsl reads. Upgrade czsl.")
        except FileNotFoundError:
            raise DamagedFileError(f"{path} is damaged or missing (there is no such file).", _advice(name)) from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(name, error) from None
        if has_changed(content) and name != RUN_FILE:
            raise self._damaged(name, "its checksum is wrong")
        return content

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file in today's format."""
        try:
            return upgrade.run_file(self.path, name, self.read_as_stored)
        except (KeyError, TypeError) as error:
            raise self._damaged(name, error) from None

    def read_record(self, name: str, kind: type[Stored]) -> Stored:
        try:
            return kind.model_validate(self.read(name))
        except ValidationError as error:
            raise self._damaged(name, explain(error).splitlines()[0][:200]) from None

    def info(self) -> RunInfo:
        """`run.json`. If the MLflow store has moved with the run, `tracking_uri` is None: the store beside it."""
        if not self.has(RUN_FILE):
            is_claimed = any((self.path / name).exists() for name in ("trials", ".lease"))
            was_cut_short = is_claimed and not self.has(SPLIT_FILE)
            advice = ". Its command was stopped before the run began, so repeat that command." if was_cut_short else ""
            raise InputError(f"{self.path} is not a run's folder: it has no {RUN_FILE}{advice}")
        info = self.read_record(RUN_FILE, RunInfo)
        return info.model_copy(update={"tracking_uri": None}) if self._store_has_moved_along(info) else info

    def spec(self) -> StoredSpec:
        return self.read_record(SPEC_FILE, StoredSpec)

    @property
    def is_fit(self) -> bool:
        return self.spec().kind == "fit"

    def check_finished(self) -> None:
        if not self.has(SUMMARY_FILE):
            raise InputError(f"the run in {self.path} has not finished. `{self.resume_command}` finishes it.")

    def summary(self) -> Summary:
        """An experiment's `summary.json`."""
        self.check_finished()
        return self.read_record(SUMMARY_FILE, Summary)

    def fit_summary(self) -> FitSummary:
        self.check_finished()
        return self.read_record(SUMMARY_FILE, FitSummary)

    def read_trial(self, number: int) -> Trial:
        stored = self.read_record(f"trials/{number}/{TRIAL_FILE}", StoredTrial)
        in_own_files = range(len(stored.history) + 1, stored.epochs + 1)
        return Trial.restore(stored, [self.read_record(_epoch_file(number, epoch), Epoch) for epoch in in_own_files])

    def trial_numbers(self) -> list[int]:
        """The number of every trial that has files, even if its record is lost."""
        names = {path.parent.name for path in self.path.glob("trials/*/[!.]*")}
        return sorted(map(int, filter(str.isdecimal, names)))

    def read_trials(self) -> list[Trial]:
        return [self.read_trial(number) for number in self.trial_numbers()]

    def write_trial(self, trial: Trial) -> None:
        """A running trial's history is left out, so that an epoch costs the same however many came before."""
        self.write(f"trials/{trial.id}/{TRIAL_FILE}", trial.stored(with_history=trial.status != "running"))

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
            file.write(without_credentials(text))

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
        """Remove the checkpoints and the epochs' own files, once the trial is over."""
        for name in (CHECKPOINTS, "epochs"):
            self.remove_folder(f"trials/{trial}/{name}")

    def drop_evaluation(self, trial: int) -> None:
        for name in filter(self.has, (f"trials/{trial}/{file}" for file in EVALUATION_FILES)):
            self.remove(name)

    def put_best(self, model: Files) -> None:
        self._put_model("best", model)

    def _store_has_moved_along(self, info: RunInfo) -> bool:
        """Whether the MLflow store that the run records has been moved or copied with it, and now lies beside it."""
        recorded = sqlite_file(info.tracking_uri)
        beside = self.path.resolve().parent / DATABASE
        if not recorded or recorded == beside or recorded.name != DATABASE or not beside.is_file():
            return False
        was_beside = recorded.parent == Path(info.folder).parent
        return was_beside or not recorded.exists()

    def _damaged(self, name: str, cause: object) -> DamagedFileError:
        cause = f"it lacks the key {cause}" if isinstance(cause, KeyError) else cause
        return DamagedFileError(f"{self.path / name} is damaged ({cause}).", _advice(name))

    def _put_model(self, place: str, files: Files) -> None:
        """An earlier model stays whole until both files of this one are written."""
        model = {f"{place}/{name}": files[name] for name in MODEL_FILES if name in files}
        write_files(self.path, model)
        if self.storage:
            self.storage.upload_together(self.path, list(model))

    @contextmanager
    def using_scratch(self) -> Iterator[None]:
        """Provide the scratch folder for a block, after removing what a killed process left."""
        remove_partial_files(self.path, recursive=True)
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
    can_be_repaired = name not in (RUN_FILE, SPEC_FILE, CONFIG_FILE, *upgrade.REPLACED_FILES)
    return "Restore it, or `czsl resume` the run." if can_be_repaired else "Restore it, or start a new run."


def _epoch_file(trial: int, epoch: int) -> str:
    return f"trials/{trial}/epochs/{epoch}.json"
