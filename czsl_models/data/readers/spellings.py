"""Merging different spellings of a name, and warning of labels that do not look like names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from czsl_models.data.dataset import prompt_text
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Row
from czsl_models.data.readers.names import tidy

NO_LABEL = re.compile(
    r"n/?a|n a|<na>|nan|none|null|nil|unknown|undefined|missing|tbd|todo|[-?\u2013\u2014]+"
    r"|(?:no|not|un)[ -]?(?:labels?|labell?ed|class|classified|categori[sz]ed|sorted|assigned|set|applicable)"
)
NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)
JSON = re.compile(r"\{.*\}|\[.*\]|\(['\"].*\)")
LIST = re.compile(r"[;|]|,(?!_)")  # `Pepper,_bell` is one name
JOINED = re.compile(r"[/+&#]| and ")


class KnownSpellings(dict[str, str]):
    """Maps a name to the known name with the same prompt text. A new name keeps its first spelling."""

    def __init__(self, known: Sequence[str]) -> None:
        super().__init__({prompt_text(tidy(name)): name for name in known} | {name: name for name in known})

    def __missing__(self, name: str) -> str:
        return self.setdefault(prompt_text(tidy(name)), tidy(name))


def unify_names(rows: list[Row], findings: Findings, key: Callable[[str], str] = prompt_text) -> list[Row]:
    """Make `Red` and `red` one name, and so `bell_pepper` and `bell pepper`: a model reads them alike."""
    states = {
        at: _usual_spellings((row.state for row in rows if row.attribute == at), key, findings)
        for at in sorted({row.attribute for row in rows})
    }
    objects = _usual_spellings((row.object for row in rows), key, findings)
    return [row._replace(state=states[row.attribute][row.state], object=objects[row.object]) for row in rows]


def _usual_spellings(names: Iterable[str], key: Callable[[str], str], findings: Findings) -> dict[str, str]:
    """Map each name to its most frequent spelling; lower case wins a tie."""
    counts = Counter(names)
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


def warn_of_odd_names(rows: list[Row], findings: Findings) -> None:
    def warn(kind: str, advice: str, what: str, count: int) -> None:
        findings.warnings.add(
            f"these names look like {kind}, and are read as names. {advice}", f"{what}: {count:,} pictures"
        )

    no_label = "no label", "If they are none, remove those pictures"
    for (state, obj), count in sorted(Counter(row.pair for row in rows if all(row.pair)).items()):
        if NO_LABEL.fullmatch(prompt_text(f"{state} {obj}")) or NO_LABEL.fullmatch(prompt_text(f"{obj} {state}")):
            warn(*no_label, f"the state {state!r} with the object {obj!r}, as in {state}_{obj}", count)
    for role in ("state", "object"):
        counts = Counter(getattr(row, role) for row in rows if role == "state" or not row.attribute)
        known = set(map(prompt_text, counts))
        for name, count in sorted(counts.items()):
            what, parts = f"the {role} {name!r}", JOINED.split(name)
            if NO_LABEL.fullmatch(prompt_text(name)):
                warn(*no_label, what, count)
            elif NUMBER.fullmatch(name):
                warn("numbers", "Models that read names do better with words", what, count)
            elif JSON.fullmatch(name):
                warn("JSON", "Write the name alone", what, count)
            elif LIST.search(name) or (len(parts) > 1 and known.issuperset(map(prompt_text, parts))):
                warn(
                    "lists",
                    "A picture has one object. Only `czsl fit` takes two states, as in 'red; blue'",
                    what,
                    count,
                )
