"""States, objects and splits as people type them, reduced to one spelling."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from czsl_models.data import limits
from czsl_models.data.dataset import SplitName
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Row

SPLIT_SPELLINGS: dict[str, SplitName] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!"}

_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")  # left by copying from web pages and joining files
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_SPACES = re.compile(r"[^\S\r\n]+")


def trim(text: str) -> str:
    return _INVISIBLE.sub("", text).strip()


def tidy(name: str) -> str:
    """Normalise spaces, invisible characters and Unicode composition."""
    return unicodedata.normalize("NFC", _SPACES.sub(" ", trim(name)))


def name_faults(state: str, obj: str) -> list[str]:
    return [f"the {role} {flaw}" for role, name in (("state", state), ("object", obj)) if (flaw := _flaw(name))]


def _flaw(name: str) -> str | None:
    if not name:
        return "is empty"
    if len(name) > limits.NAME_LENGTH:
        return f"has {len(name):,} characters, and the limit is {limits.NAME_LENGTH}"
    if _CONTROL.search(name):
        return f"{name!r} holds a line break or a control character"
    if name in SPREADSHEET_ERRORS:
        return f"is the spreadsheet error {name}"
    return None


def unify_case(rows: list[Row], findings: Findings) -> list[Row]:
    """Make `Red` and `red` one name."""
    states = _usual_spellings((row.state for row in rows), findings)
    objects = _usual_spellings((row.object for row in rows), findings)
    return [row._replace(state=states[row.state], object=objects[row.object]) for row in rows]


def _usual_spellings(names: Iterable[str], findings: Findings) -> dict[str, str]:
    """Map each name to its most frequent spelling; lower case wins a tie."""
    counts = Counter(names)
    spellings = defaultdict(list)
    for name in sorted(counts, key=lambda name: (counts[name], name), reverse=True):
        spellings[name.lower()].append(name)
    for usual, *others in spellings.values():
        for other in others:
            findings.warnings.add("names that differ only in case were merged", f"{other!r} is read as {usual!r}")
    return {name: variants[0] for variants in spellings.values() for name in variants}
