"""Where MLflow's records are. Importing this does not import MLflow."""

import os
from pathlib import Path
from urllib.parse import quote

from czsl_models.errors import InputError
from czsl_platform.runs import places
from czsl_platform.runs.folder import RUN_FILE, RunFolder

DATABASE = places.DATABASE
ARTIFACTS = "mlartifacts"


def chosen_uri(given: str | None) -> str | None:
    """The store that the user asks for, if any."""
    return given or os.environ.get("MLFLOW_TRACKING_URI") or None


def sqlite_uri(database: Path) -> str:
    places.check_utf8(database := database.resolve(), "Rename its folder, or give another.")
    return places.SQLITE + quote(database.as_posix(), safe="/: ")


def find(path: Path) -> tuple[str, str | None]:
    """The URI of the store at, in or beside a path. If the path is a run's folder, also the key of that run."""
    info = RunFolder(path).info() if (path / RUN_FILE).is_file() else None
    database = (path.resolve().parent if info or path.name == DATABASE else path) / DATABASE
    if info and info.tracking_uri and places.sqlite_file(info.tracking_uri) != database:
        raise InputError(f"this run is recorded in {info.tracking_uri}, and `czsl ui` serves only a folder's own store")
    if not database.is_file():
        raise InputError(
            f"there is no {DATABASE} in {database.parent}. Run a sweep first, or name the folder that holds the runs."
        )
    return sqlite_uri(database), info.id if info else None
