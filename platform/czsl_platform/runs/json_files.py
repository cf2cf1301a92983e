"""Reading a run's JSON files, with a message that names the file for whatever is wrong with one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from czsl_models.errors import DamagedFileError, InputError


def read_json(path: Path, newest_format: int, needed: Mapping[str, type], advice: str) -> dict[str, Any]:
    """`needed` has the type of each dotted key that must be there. `advice` ends the message of a damaged file."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if content["format_version"] > newest_format:
            raise InputError(f"{path} has a newer format than this czsl reads. Upgrade czsl.")
    except FileNotFoundError:
        raise DamagedFileError(f"{path} is damaged or missing (there is no such file).", advice) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise DamagedFileError(f"{path} is damaged ({cause}).", advice) from None
    for key, kind in needed.items():
        if not isinstance(_look_up(content, key), kind):
            raise DamagedFileError(f"{path} is damaged (the key {key!r} is missing or wrong).", advice)
    return content


def _look_up(values: Any, key: str) -> object:
    for part in key.split("."):
        values = values.get(part) if isinstance(values, dict) else None
    return values
