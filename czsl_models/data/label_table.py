"""A checked table of labels: what every reader gives, whatever the columns of its source."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal, Self

from czsl_models.data.dataset import Pictures

ColumnKind = Literal["one", "set", "ordered"]
Values = tuple[int, ...] | None  # sorted positions among a column's names. None is unknown, and () is an empty set

SET_SEPARATOR = "; "  # between a set's names, wherever czsl shows or writes them
RANDOM, CHOSEN = "random", "chosen"  # how a picture was drawn to be labelled


@dataclass(frozen=True, kw_only=True)
class ColumnInfo:
    """What a saved model remembers of a column, so that a later table is read by the same rules."""

    header: str
    kind: ColumnKind
    names: tuple[str, ...]  # sorted; those of an ordered column run from low to high
    separator: str | None = None  # between a set's names, if it is not one that czsl finds by itself
    empty_is_none: bool = False  # whether an empty cell is the empty set. Otherwise it is unknown
    is_listed: bool = False  # whether `--names` gave its names. Each is then a candidate, even without a picture
    unlabelled: tuple[str, ...] = ()  # values that stand for no label

    def text(self, values: Sequence[int] | None) -> str:
        """A picture's names as one cell."""
        return SET_SEPARATOR.join(self.names[value] for value in values or ())


@dataclass(frozen=True, kw_only=True)
class Column(ColumnInfo):
    values: tuple[Values, ...]  # of each picture. Only a set has any number but one

    @property
    def info(self) -> ColumnInfo:
        return ColumnInfo(**{field.name: getattr(self, field.name) for field in fields(ColumnInfo)})

    def take(self, rows: Sequence[int]) -> Self:
        return replace(self, values=tuple(self.values[row] for row in rows))


@dataclass(frozen=True)
class LabelTable:
    name: str
    pictures: Pictures  # near copies are in one group
    columns: tuple[Column, ...]  # in the order that the user gave
    synthetic: bool = False
    chosen: frozenset[int] = frozenset()  # the rows that a model chose to have labelled, which a promise must leave out

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def title(self) -> str:
        """The name to display, which marks synthetic data as such."""
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    def take(self, rows: Sequence[int]) -> Self:
        """Some of the pictures. Every column keeps all its names."""
        columns = tuple(column.take(rows) for column in self.columns)
        chosen = frozenset(position for position, row in enumerate(rows) if row in self.chosen)
        return replace(self, pictures=self.pictures.take(rows), columns=columns, chosen=chosen)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pictures' bytes, labels and groups, wherever the files lie and in whatever order."""
        pictures = self.pictures
        groups = [group.lower() for group in pictures.groups] or [""] * len(self)
        rows = zip(pictures.digests, groups, *(column.values for column in self.columns), strict=True)
        content = [[(column.kind, column.names) for column in self.columns], sorted(map(json.dumps, rows))]
        if self.chosen:
            content.append(sorted(pictures.digests[row] for row in self.chosen))
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()
