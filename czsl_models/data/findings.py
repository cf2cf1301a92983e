"""Collecting what is wrong with a data set, so that everything is reported at once."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

from czsl_models.errors import InputError
from czsl_models.io.archive_paths import with_origins
from czsl_models.io.uris import without_credentials

FAULTS_SHOWN = 20  # cases of each kind
WARNINGS_SHOWN = 5

logger = logging.getLogger(__name__)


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
    """Faults stop every use of the data. Obstacles stop only the use at hand, such as an experiment."""

    def __init__(self) -> None:
        self.faults = Notes()
        self.obstacles = Notes()
        self.warnings = Notes()

    def refusals(self, shown: int | None) -> list[str]:
        return [*self.faults.paragraphs(shown), *self.obstacles.paragraphs(shown)]

    def report(self, source: str, faults_shown: int | None = FAULTS_SHOWN) -> None:
        """Log the warnings, and raise the faults and obstacles if there are any.

        Args:
            source: Names the data in the error.
            faults_shown: How many cases of each kind the error lists. None is all.
        """
        for paragraph in self.warnings.paragraphs(WARNINGS_SHOWN):
            logger.warning("%s", paragraph)
        refusals = self.refusals(faults_shown)
        if refusals:
            start = f"{printable(without_credentials(source))} cannot be used as it is:"
            raise InputError("\n".join([start, *refusals]))

    def include(self, other: "Findings", prefix: str = "") -> None:
        """Add another's faults and warnings, with a prefix before each case."""
        for mine, theirs in ((self.faults, other.faults), (self.warnings, other.warnings)):
            for heading, cases in theirs.cases.items():
                mine.cases[heading] += [prefix + case for case in cases]


def first_few(names: Sequence[str], shown: int = 8) -> str:
    """The first few names and a count of the rest, for a message."""
    text = printable(", ".join(names[:shown]))
    return f"{text} and {len(names) - shown:,} more" if len(names) > shown else text


def printable(text: str) -> str:
    """Escape the control characters and others that a terminal would not show."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
