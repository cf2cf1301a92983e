"""Where MLflow's records are. Importing this does not import MLflow."""

import os
from pathlib import Path
from urllib.parse import quote

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"


def chosen_uri(given: str | None) -> str | None:
    """The store that the user asks for, if any."""
    return given or os.environ.get("MLFLOW_TRACKING_URI") or None


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(database.resolve().as_posix(), safe='/: ')}"
