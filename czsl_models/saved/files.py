"""The two files of a saved model, and checking them. Importing this imports no torch."""

import json
from pathlib import Path
from typing import Any

from czsl_models import upgrade
from czsl_models.errors import DamagedModelError, InputError
from czsl_models.io.checksums import CHECKSUM, checksum, digest, has_changed
from czsl_models.io.files import Files, as_json

FORMAT_VERSION = 5
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
MODEL_FILES = (WEIGHTS, DESCRIPTION)
WEIGHTS_DIGEST = "weights_sha256"


def model_files(description: dict[str, Any], weights: bytes) -> Files:
    """The description gets the digest of the weights, and a checksum of its own."""
    values = description | {WEIGHTS_DIGEST: digest(weights)}
    return {WEIGHTS: weights, DESCRIPTION: as_json(values | {CHECKSUM: checksum(_checked_part(values))})}


def read_model_files(folder: Path) -> Files:
    """Both files, once they are known to be as they were saved."""
    weights = read_weights(folder, read_description(folder))
    return {WEIGHTS: weights, DESCRIPTION: (folder / DESCRIPTION).read_bytes()}


def read_description(folder: Path) -> dict[str, Any]:
    """`model.json` as it is stored. `read_weights` checks its checksum."""
    path = folder / DESCRIPTION
    try:
        description: dict[str, Any] = json.loads(_read(path))
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {description['format_version']}, and this czsl reads up to {FORMAT_VERSION}. "
                "Upgrade czsl."
            )
        if not isinstance(description["config"]["model"]["name"], str):
            raise TypeError("the model has no name")
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from None
    return description


def read_weights(folder: Path, description: dict[str, Any]) -> bytes:
    if has_changed(_checked_part(description)):
        raise damaged(folder / DESCRIPTION, "its checksum is wrong")
    weights = _read(folder / WEIGHTS)
    if digest(weights) != upgrade.weights_digest(description, weights):
        raise damaged(folder / WEIGHTS, "it is not as it was saved")
    return weights


def damaged(path: Path, cause: object) -> DamagedModelError:
    return DamagedModelError(f"{path} is damaged ({cause}).")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise DamagedModelError(f"{path} is missing.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _checked_part(description: dict[str, Any]) -> dict[str, Any]:
    """The names of the backbone and the class say where those are, and may be edited. Each has a digest of its own."""
    config = description["config"]
    return description | {"config": config | {"backbone": None, "model": config["model"] | {"name": None}}}
