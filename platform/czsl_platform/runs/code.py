"""The source of the user's models in a run's folder: `code/DIGEST/`, for each version that the run has used."""

import logging
from collections.abc import Iterable
from pathlib import Path

from czsl_models.core.model_code import Code, code_digest
from czsl_models.core.model_config import model_code
from czsl_models.core.settings import Settings
from czsl_platform.runs.folder import RunFolder

VERSION_KEY = "model_code"  # among a run's `versions`
FOLDER = "code"
NAME_LENGTH = 12


def code_of(variants: Iterable[Settings]) -> Code:
    return {name: text for settings in variants for name, text in model_code(settings.model).items()}


def code_version(code: Code) -> dict[str, str]:
    return {VERSION_KEY: code_digest(code)} if code else {}


def keep_code(code: Code, folder: RunFolder) -> list[Path]:
    """Returns what there is to log."""
    for name, text in code.items():
        folder.put(f"{_place(code_digest(code))}/{name}", text.encode(errors="backslashreplace"))
    return [folder.path / FOLDER] if code else []


def warn_if_edited(code: Code, earlier_versions: list[dict[str, str]], folder: RunFolder) -> None:
    if code and (others := {each.get(VERSION_KEY) for each in earlier_versions} - {None, code_digest(code)}):
        places = " and ".join(sorted(str(folder.path / _place(str(each))) for each in others))
        logging.getLogger(__name__).warning(
            f"the model's code ({', '.join(code)}) has changed since this run began. The trials that it has trained "
            f"are kept, but are evaluated by the new code. Their own is in {places}."
        )


def _place(digest: str) -> str:
    return f"{FOLDER}/{digest[:NAME_LENGTH]}"
