"""A run's folder, which only the driver writes. `docs/formats.md` describes each file."""

import json
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from czsl_models.errors import InputError
from czsl_models.io.files import Files, write_bytes, write_json
from czsl_models.training import CHECKPOINTS
from czsl_platform.folders.places import RUNS, lasting
from czsl_platform.search.trial import Trial

if TYPE_CHECKING:
    from czsl_platform.folders.storage import Storage

FORMAT_VERSION = 1
RUN_FILE, CONFIG_FILE, SUMMARY_FILE = "run.json", "config.json", "summary.json"
SWEEP_FILE, STUDY_FILE = "sweep.json", "study.json"
MODEL_FILES = ("weights.safetensors", "model.json")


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
        if self.storage and self.path.parent != lasting(RUNS):
            words += ["--out", str(self.path)]
        return f"czsl resume {shlex.join(words)}"

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def write(self, name: str, content: dict[str, Any]) -> Path:
        write_json(self.path / name, {"format_version": FORMAT_VERSION, **content})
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

    def read_trial(self, number: int) -> Trial:
        stored = self.read(f"trials/{number}/trial.json")
        return Trial(**{field.name: stored[field.name] for field in fields(Trial)})

    def read_trials(self) -> list[Trial]:
        names = (path.parent.name for path in self.path.glob("trials/*/trial.json"))
        return [self.read_trial(number) for number in sorted(map(int, filter(str.isdecimal, names)))]

    def write_trial(self, trial: Trial) -> None:
        self.write(f"trials/{trial.id}/trial.json", trial.record() | vars(trial))

    def read_model(self, trial: int) -> Files:
        paths = (self.path / f"trials/{trial}/{name}" for name in MODEL_FILES)
        return {path.name: path.read_bytes() for path in paths if path.exists()}

    def checkpoints(self, trial: int) -> list[Path]:
        return sorted(self.path.glob(f"trials/{trial}/{CHECKPOINTS}/*.safetensors"))

    def put_trial_files(self, trial: int, files: Files) -> None:
        """The model goes first, so that no checkpoint tells of a best epoch that was not saved."""
        for name in dict.fromkeys([*(name for name in MODEL_FILES if name in files), *files]):
            self.put(f"trials/{trial}/{name}", files[name])

    def drop_checkpoints(self, trial: int) -> None:
        for path in self.checkpoints(trial):
            self.remove(path.relative_to(self.path).as_posix())
        shutil.rmtree(self.path / f"trials/{trial}/{CHECKPOINTS}", ignore_errors=True)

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
