"""The failures that get a message in place of a traceback."""

import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from czsl_models.io.uris import without_credentials


class _CzslError(Exception):
    """Its message holds no credentials, so that it may be shown, logged or stored."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_credentials(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(_CzslError):
    """The input is wrong. The message names the file, line or flag, and what to do."""


class DamagedFileError(InputError):
    """A file that czsl stored is missing, or is not as it was written. Its arguments are the fault and any advice."""

    @property
    def fault(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return " ".join(self.args)


class DamagedModelError(DamagedFileError):
    """A saved model's files are missing or damaged."""


class RunError(_CzslError):
    """The input was right, but the work failed."""


class DivergedError(RunError):
    """A model's loss, gradients or scores are no longer numbers."""


def check_is_new(path: Path, flag: str = "--out") -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten. Give {flag} another name.")


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the known names nearest to a mistyped one, or else all of them."""
    names = list(known)
    near = get_close_matches(word, names)
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return otherwise or f"Choose from {', '.join(names)}."
