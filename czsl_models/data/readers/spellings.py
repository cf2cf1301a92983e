"""Merging different spellings of a name, and warning of labels that do not look like names."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from czsl_models.data.dataset import prompt_text
from czsl_models.data.findings import Findings
from czsl_models.data.readers.names import tidy

NO_LABEL = re.compile(
    r"n a|nil|unknown|unsure|not sure|unclear|uncertain|can(?:no|.?)t tell|don.?t know|skip(?:ped)?|ignored?|"
    r"undefined|missing|tbd|todo|[-?\u2013\u2014]+"
    r"|(?:no|not|un)[ -]?(?:labels?|labell?ed|class|classified|categori[sz]ed|sorted|assigned|set|applicable)"
)
NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)
JSON = re.compile(r"\{.*\}|\[.*\]|\(['\"].*\)")
LIST = re.compile(r"[;|]|,(?!_)")  # `Pepper,_bell` is one name
JOINED = re.compile(r"[/+&#]| and ")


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
