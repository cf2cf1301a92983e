"""States, objects and splits as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from czsl_models.data import limits
from czsl_models.data.dataset import SplitName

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
SPREADSHEET_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#DIV/0!"}

_CONTENT = "(?:images?|imgs?|photos|pictures|data|set|split)"
_SPLIT_FOLDER = re.compile(rf"(?:{_CONTENT}[ _.-]?)?({'|'.join(SPLIT_SPELLINGS)})(?:[ _.-]?(?:{_CONTENT}|20\d\d))?")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")  # left by copying from web pages and joining files
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_SPACES = re.compile(r"[^\S\r\n]+")


def split_of_folder(name: str) -> SplitName | None:
    """The split that a folder such as `valid`, `test_images` or `train2017` is named after."""
    match = _SPLIT_FOLDER.fullmatch(name.lower())
    return SPLIT_SPELLINGS[match[1]] if match else None


def trim(text: str) -> str:
    return _INVISIBLE.sub("", text).strip()


def tidy(name: str) -> str:
    """Normalise spaces, invisible characters and Unicode composition."""
    return unicodedata.normalize("NFC", _SPACES.sub(" ", trim(name)))


def name_faults(state: str, obj: str) -> list[str]:
    return [f"the {role} {flaw}" for role, name in (("state", state), ("object", obj)) if (flaw := name_flaw(name))]


def name_flaw(name: str) -> str | None:
    if not name:
        return "is empty"
    if len(name) > limits.NAME_LENGTH:
        return f"has {len(name):,} characters, and the limit is {limits.NAME_LENGTH}"
    if _CONTROL.search(name):
        return f"{name!r} holds a line break or a control character"
    if name in SPREADSHEET_ERRORS:
        return f"is the spreadsheet error {name}"
    return None


def cut_names(names: Collection[str], marks: str = "") -> dict[str, list[str]]:
    """Split each name into its state and object. A name that is ambiguous does not give exactly two parts.

    A name is cut at `___`; else at one of `marks` that most names have; else at the space or the underscore, if just
    one of these occurs once in every name; else between its words. With `marks`, one name in five may be an exception.
    """
    plain = [name for name in names if "___" not in name]

    def share(mark: str) -> float:
        return sum(name.count(mark) == 1 for name in plain) / max(1, len(plain))

    separators = [mark for mark in marks if share(mark) > 0.5][:1] or [mark for mark in " _" if share(mark) == 1]
    if marks and not separators:
        separators = [mark for mark in " _" if share(mark) >= 0.8]

    def cut(name: str) -> list[str]:
        if "___" in name:
            return name.split("___")
        return name.split(separators[0]) if len(separators) == 1 else name.replace("_", " ").split(" ")

    return {name: list(map(tidy, cut(name))) for name in names}


def are_pairs(parts: Collection[list[str]]) -> bool:
    """Whether names from `cut_names` are pairs: their words recur, unlike those of `coffee_mug` and `desk_lamp`."""
    pairs = [(first.lower(), second.lower()) for first, second in (names for names in parts if len(names) == 2)]
    firsts, seconds = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    recurring = [(firsts[first] > 1) + (seconds[second] > 1) for first, second in pairs]  # 0, 1 or 2 words of each
    if len(pairs) < len(parts):
        return 2 * recurring.count(2) > len(parts)
    return recurring.count(2) > 1 or sum(recurring) > len(pairs)
