"""Names and splits as people type them: tidying them, merging their spellings, and finding their flaws."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from czsl_models.data import size_limits
from czsl_models.data.dataset import SplitName, prompt_text
from czsl_models.data.findings import Findings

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

NO_LABEL = re.compile(
    r"n a|nil|unknown|unsure|not sure|unclear|uncertain|can(?:no|.?)t tell|don.?t know|skip(?:ped)?|ignored?|"
    r"undefined|missing|tbd|todo|[-?\u2013\u2014]+"
    r"|(?:no|not|un)[ -]?(?:labels?|labell?ed|class|classified|categori[sz]ed|sorted|assigned|set|applicable)"
)
NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)
JSON = re.compile(r"\{.*\}|\[.*\]|\(['\"].*\)")
LIST = re.compile(r"[;|]|,(?!_)")  # `Pepper,_bell` is one name
JOINED = re.compile(r"[/+&#]| and ")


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
    flaws = {"state": name_flaw(state), "object": name_flaw(obj)}
    return [f"the {role} {flaw}" for role, flaw in flaws.items() if flaw]


def name_flaw(name: str) -> str | None:
    """Why a text cannot be a name, as the end of a sentence about it."""
    if not name:
        return "is empty"
    if len(name) > size_limits.NAME_LENGTH:
        return f"has {len(name):,} characters, and the limit is {size_limits.NAME_LENGTH}"
    if _CONTROL.search(name):
        return f"{name!r} holds a line break or a control character"
    if name in SPREADSHEET_ERRORS:
        return f"is the spreadsheet error {name}"
    return None


def cut_names(names: Collection[str], marks: str = "") -> dict[str, list[str]]:
    """Cut each name into its state and object. A name that is ambiguous does not give exactly two parts.

    Args:
        names: Such as `ripe tomato`. Each is cut at `___`, or else at the names' one separator, or else into words.
        marks: Characters that may be that separator, before the space and the underscore.
    """
    separator = _separator([name for name in names if "___" not in name], marks)

    def cut(name: str) -> list[str]:
        if "___" in name:
            return name.split("___")
        return name.split(separator) if separator else name.replace("_", " ").split(" ")

    return {name: list(map(tidy, cut(name))) for name in names}


def _separator(names: Sequence[str], marks: str) -> str | None:
    """The first of the marks that most names have once; or else the space or the underscore, if only one is usual."""

    def share_with_one(mark: str) -> float:
        return sum(name.count(mark) == 1 for name in names) / max(1, len(names))

    for mark in marks:
        if share_with_one(mark) > 0.5:
            return mark
    usual = [mark for mark in " _" if share_with_one(mark) == 1]
    if marks and not usual:  # in a table's column, one name in five may be an exception
        usual = [mark for mark in " _" if share_with_one(mark) >= 0.8]
    return usual[0] if len(usual) == 1 else None


def are_pairs(parts: Collection[list[str]]) -> bool:
    """Whether names from `cut_names` are pairs: their words recur, unlike those of `coffee_mug` and `desk_lamp`."""
    pairs = [(words[0].lower(), words[1].lower()) for words in parts if len(words) == 2]
    firsts = Counter(first for first, _ in pairs)
    seconds = Counter(second for _, second in pairs)
    recurring = [(firsts[first] > 1) + (seconds[second] > 1) for first, second in pairs]  # 0, 1 or 2 words of each
    if len(pairs) < len(parts):
        return 2 * recurring.count(2) > len(parts)
    return recurring.count(2) > 1 or sum(recurring) > len(pairs)


class KnownSpellings(dict[str, str]):
    """Maps a name to the known name with the same prompt text. A new name keeps its first spelling."""

    def __init__(self, known: Sequence[str]) -> None:
        super().__init__({_spelling_key(name): name for name in known} | {name: name for name in known})

    def __missing__(self, name: str) -> str:
        return self.setdefault(_spelling_key(name), tidy(name))


def _spelling_key(name: str) -> str:
    """`2.0` is `2`, since pandas writes whole numbers so in a column that has an empty cell."""
    whole_number = re.fullmatch(r"(-?\d+)\.0", tidy(name))
    return prompt_text(whole_number[1] if whole_number else tidy(name))


def usual_spellings(counts: Mapping[str, int], key: Callable[[str], str], findings: Findings) -> dict[str, str]:
    """Map each name to its most frequent spelling, so that `Red` and `red` are one. Lower case wins a tie."""
    spellings = defaultdict(list)
    for name in sorted(counts, key=lambda name: (counts[name], name), reverse=True):
        spellings[key(name)].append(name)
    for usual, *others in spellings.values():
        for other in others:
            differences = "case" if other.lower() == usual.lower() else "case, dots or underscores"
            findings.warnings.add(
                f"names that differ only in {differences} were merged", f"{other!r} is read as {usual!r}"
            )
    return {name: variants[0] for variants in spellings.values() for name in variants}


def warn_of_odd_names(header: str, counts: Mapping[str, int], findings: Findings) -> None:
    """Point out the names of a column that may not be meant as names. `counts` has the pictures of each."""
    known = set(map(prompt_text, counts))
    for name, count in sorted(counts.items()):
        parts = JOINED.split(name)
        if name == "None" or NO_LABEL.fullmatch(prompt_text(name)):  # as Python prints a missing value
            kind, advice = "no label", "If they are none, empty their cells, or give them to `czsl fit` in --unlabelled"
        elif NUMBER.fullmatch(name):
            kind, advice = "numbers", "Models that read names do better with words"
        elif JSON.fullmatch(name):
            kind, advice = "JSON", "Write the name alone"
        elif LIST.search(name) or (len(parts) > 1 and known.issuperset(map(prompt_text, parts))):
            kind, advice = "lists", "If each part is a name, give `czsl fit` their --separator"
        else:
            continue
        heading = f"these names look like {kind}, and are read as names. {advice}"
        findings.warnings.add(heading, f"the {header} {name!r}: {count:,} pictures")
