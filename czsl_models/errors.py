"""The failures that get a message in place of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The input is wrong. The message names the file, line or flag, and what to do."""


class DamagedModelError(InputError):
    """A saved model's own files are at fault."""


class RunError(Exception):
    """The input was right, but the work failed."""


class DivergedError(RunError):
    """A model's loss, gradients or scores are no longer numbers."""


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the known names nearest to a mistyped one, or else all of them."""
    names = list(known)
    near = get_close_matches(word, names)
    return f"Did you mean {' or '.join(near)}?" if near else otherwise or f"Choose from {', '.join(names)}."
