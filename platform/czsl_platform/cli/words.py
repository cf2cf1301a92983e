"""Reading the words of a command line."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

import tyro

from czsl_models.errors import InputError
from czsl_models.io.uris import redacted


def parse_words(target: Any, words: list[str], **options: Any) -> Any:
    """Parse a command line with `tyro.cli`.

    An error of tyro's quotes the words, and may break a password across lines, where it could no longer be hidden.
    So words that have credentials are first tried without them.
    """
    if redacted(words) != words:
        tyro.cli(target, args=redacted(words), **options)
    return tyro.cli(target, args=words, **options)


def split_at_first_flag(argv: list[str]) -> tuple[list[str], list[str]]:
    """The words before the first flag, and the rest."""
    words = list(takewhile(lambda word: not word.startswith("-"), argv))
    return words, argv[len(words) :]


def wants_help(argv: Sequence[str]) -> bool:
    return "-h" in argv or "--help" in argv


def values_of(name: str, flags: Sequence[str]) -> list[str]:
    """Each value that a flag is given, as `--name VALUE` or `--name=VALUE`, with hyphens or with underscores."""
    spellings = name, "--" + name[2:].replace("-", "_")
    words = []
    for flag in flags:
        has_this_name = flag.partition("=")[0] in spellings
        words += flag.split("=", 1) if has_this_name else [flag]
    return [value for flag, value in pairwise(words) if flag in spellings]


def early_value(name: str, flags: list[str]) -> str | None:
    """The value of a flag that is read before the others, since it gives their defaults."""
    values = values_of(name, flags)
    if len(values) > 1:
        raise InputError(f"{name} is given more than once, and only one can hold")
    return values[0] if values else None
