"""Collecting what is wrong with a data set, so that everything is reported at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from czsl_models.io.origins import with_origins


class Notes:
    """Cases, grouped under a heading that says what is wrong and what to do."""

    def __init__(self) -> None:
        self.cases: dict[str, list[str]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self.cases)

    def add(self, heading: str, case: str) -> None:
        self.cases[heading].append(printable(with_origins(case)))

    def take(self, other: "Notes", heading: str, new_heading: str) -> None:
        """Move the cases under `heading` in `other` to `new_heading` here."""
        if heading in other.cases:
            self.cases[new_heading] += other.cases.pop(heading)

    def paragraphs(self, shown: int | None = None) -> Iterator[str]:
        """Each heading with its count, and the first `shown` of its cases."""
        for heading, cases in self.cases.items():
            lines = cases[:shown]
            if len(lines) < len(cases):
                lines.append(f"and {len(cases) - len(lines):,} more; `czsl data check --json` lists them all")
            yield "\n  ".join([f"{heading} ({len(cases):,}):", *lines])


class Findings:
    """Faults stop a run; warnings do not."""

    def __init__(self) -> None:
        self.faults = Notes()
        self.warnings = Notes()

    def include(self, other: "Findings", prefix: str) -> None:
        for mine, theirs in ((self.faults, other.faults), (self.warnings, other.warnings)):
            for heading, cases in theirs.cases.items():
                mine.cases[heading] += [prefix + case for case in cases]


def some(names: Sequence[str], shown: int = 8) -> str:
    """The first few names and a count of the rest, for a message."""
    return printable(", ".join(names[:shown])) + f" and {len(names) - shown:,} more" * (len(names) > shown)


def printable(text: str) -> str:
    """Escape the control characters and others that a terminal would not show."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
