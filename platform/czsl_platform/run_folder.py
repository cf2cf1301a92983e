"""A run's folder. `docs/formats.md` describes each file."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

from czsl_models.errors import InputError
from czsl_models.files import atomic, write_json
from czsl_platform.search.trial import Trial

FORMAT_VERSION = 1
RUNS = Path("runs")
STUDY_FILE = "study.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path  # absolute, since workers have working folders of their own

    @classmethod
    def claim(cls, out: Path | None, label: str) -> Self:
        """Make the folder. Of two processes that want the same one, one gets it."""
        if out:
            check_free(out)
            if not _take(out):
                raise _taken(out)
            return cls(out.resolve())
        name = "-".join(re.findall(r"\w+", label))[:60] + datetime.now().strftime("-%Y%m%d-%H%M%S")
        paths = (RUNS / (f"{name}-{number}" if number > 1 else name) for number in count(1))
        return cls(next(filter(_take, paths)).resolve())

    @property
    def best(self) -> Path:
        return self.path / "best"

    @property
    def journal(self) -> Path:
        return self.path / "optuna.journal"

    @property
    def scratch(self) -> Path:
        """Ray's own state, and other things that no finished run needs."""
        return self.path / ".scratch"

    def trial(self, number: int) -> Path:
        return self.path / "trials" / str(number)

    def write(self, name: str, content: dict[str, Any]) -> Path:
        write_json(self.path / name, {"format_version": FORMAT_VERSION, **content})
        return self.path / name

    def read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        try:
            content: dict[str, Any] = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} has a newer format than this czsl reads. Upgrade czsl.")
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Restore it, or give a new --out.") from None
        return content

    def read_trial(self, number: int) -> Trial | None:
        name = f"trials/{number}/trial.json"
        if not (self.path / name).exists():
            return None
        stored = self.read(name)
        return Trial(**{field.name: stored[field.name] for field in fields(Trial)})

    def write_trial(self, trial: Trial) -> None:
        self.write(f"trials/{trial.id}/trial.json", trial.record() | vars(trial))

    def write_traceback(self, trial: Trial, traceback: str) -> None:
        with atomic(self.trial(trial.id) / "error.txt") as spare:
            spare.write_text(traceback, encoding="utf-8")

    def keep_winner(self, number: int) -> None:
        with atomic(self.best) as spare:
            shutil.copytree(self.trial(number), spare, ignore=shutil.ignore_patterns("trial.json"))

    @contextmanager
    def using_scratch(self) -> Iterator[None]:
        shutil.rmtree(self.scratch, ignore_errors=True)  # what a killed process left
        self.scratch.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)


def make_runs_folder(out: Path | None) -> Path:
    """The folder that will hold the run's own, and the MLflow store that it shares with its neighbours."""
    runs = out.resolve().parent if out else RUNS.resolve()
    try:
        runs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {runs}: {error.strerror}. Give another --out.") from None
    return runs


def is_study(out: Path) -> bool:
    return (out / STUDY_FILE).is_file()


def check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise _taken(out)


def _take(path: Path) -> bool:
    try:
        (path / "trials").mkdir(parents=True)
    except FileExistsError:
        return False
    return True


def _taken(out: Path) -> InputError:
    holds = "holds another run" if (out / "trials").is_dir() else "is not an empty folder"
    return InputError(f"--out {out} {holds}, and czsl overwrites nothing. Give a new folder.")
