"""Where runs go on this machine."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from czsl_models.errors import InputError
from czsl_models.io.disk import as_full_disk

RUNS = Path("runs")
JOB_HOME = "czsl"
DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"  # beside the runs
SQLITE = "sqlite:///"


def job_config() -> dict[str, Any]:
    """What `ray job submit` told this process, if that started it."""
    config: dict[str, Any] = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return config


def persistent_path(path: Path) -> Path:
    """An absolute path. A Ray job's working folder is temporary, so there a relative one is taken from ~/czsl."""
    return ((Path.home() / JOB_HOME if job_config() else Path()) / path.expanduser()).resolve()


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


def sqlite_file(uri: str | None) -> Path | None:
    """The file of a tracking URI, if it has one."""
    if not (uri and uri.startswith(SQLITE)):
        return None
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).resolve()


def check_free(out: Path) -> None:
    path = persistent_path(out)
    check_utf8(path, "Give another --out.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise taken_error(path)


def taken_error(out: Path) -> InputError:
    if (out / "trials").is_dir():
        return InputError(f"--out {out} holds another run. Give a new folder, or carry on with `czsl resume {out}`.")
    return InputError(f"{out} is not an empty folder, and czsl overwrites nothing. Give a new one as --out.")


def sqlite_uri(database: Path) -> str:
    check_utf8(database := database.resolve(), "Rename its folder, or give another.")
    return SQLITE + quote(database.as_posix(), safe="/: ")
