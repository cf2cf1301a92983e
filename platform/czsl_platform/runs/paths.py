"""The paths of runs and of their MLflow store on this machine, and whether a folder is free for a new run."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from czsl_models.errors import InputError
from czsl_models.io.disk import as_full_disk

RUNS = Path("runs")
JOB_HOME = "czsl"
DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"  # beside the runs
SQLITE = "sqlite:///"
WORKING_FILE = re.compile(r"\.lock|\.lease|\.probe-[0-9a-f]{32}|\.[0-9a-f]{32}\.partial")


def job_config() -> dict[str, Any]:
    """What `ray job submit` told this process, if that started it."""
    config: dict[str, Any] = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return config


def persistent_path(path: Path) -> Path:
    """An absolute path. A Ray job's working folder is temporary, so there a relative one is taken from ~/czsl."""
    base = Path.home() / JOB_HOME if job_config() else Path()
    return (base / path.expanduser()).resolve()


def make_runs_folder(out: Path | None) -> Path:
    """The folder that will hold the run's own, and the MLflow store that it shares with its neighbours."""
    runs = persistent_path(out).parent if out else persistent_path(RUNS)
    check_utf8(runs, "Give another --out.")
    try:
        runs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        refusal = InputError(f"cannot make the folder {runs}: {error.strerror}. Give another --out.")
        raise as_full_disk(error, runs) or refusal from None
    return runs


def check_utf8(place: Path | str, advice: str) -> None:
    try:
        str(place).encode()
    except UnicodeEncodeError:
        raise InputError(f"the path {str(place)!a} is not UTF-8, which MLflow and Ray need. {advice}") from None


def sqlite_uri(database: Path) -> str:
    database = database.resolve()
    check_utf8(database, "Rename its folder, or give another.")
    return SQLITE + quote(database.as_posix(), safe="/: ")


def sqlite_file(uri: str | None) -> Path | None:
    """The file of a tracking URI, if it has one."""
    if not (uri and uri.startswith(SQLITE)):
        return None
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).resolve()


def check_free(out: Path) -> None:
    """Refuse a folder that holds anything, unless a command left it there that was stopped before its run began."""
    path = persistent_path(out)
    check_utf8(path, "Give another --out.")
    if not path.exists():
        return
    if (path / "run.json").is_file():
        raise InputError(f"--out {path} holds another run. Give a new folder, or carry on with `czsl resume {path}`.")
    if path.is_dir():
        names = [entry.name for entry in path.iterdir() if not _is_empty_working_folder(entry)]
        if are_leftovers(names, lambda name: (path / name).read_bytes()):
            return
    raise InputError(f"{path} is not an empty folder, and czsl overwrites nothing. Give a new one as --out.")


def are_leftovers(names: Iterable[str], read: Callable[[str], bytes | None]) -> bool:
    """Whether czsl wrote all these files on its way to `run.json`, with which a run begins."""
    lasting = {name for name in names if not WORKING_FILE.fullmatch(name)}
    if not lasting:
        return True
    if lasting not in ({"spec.json"}, {"spec.json", "config.json"}):
        return False
    try:
        spec = json.loads(read("spec.json") or b"")
    except (ValueError, OSError):
        return False
    return isinstance(spec, dict) and spec.keys() >= {"format_version", "fingerprints"}


def _is_empty_working_folder(path: Path) -> bool:
    return path.name in ("trials", ".scratch") and path.is_dir() and not any(path.iterdir())
