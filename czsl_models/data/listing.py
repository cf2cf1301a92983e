"""What a source lists: a row for each picture, which the later steps fill in."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from czsl_models.data.config import FolderOrder
from czsl_models.data.dataset import USUAL_HEADERS, Kind, Pictures, SplitName, prompt_text
from czsl_models.data.findings import printable
from czsl_models.data.label_table import CHOSEN, SET_SEPARATOR, Column, ColumnInfo, LabelTable

NamedPair = tuple[str, str]  # (state, object)
Names = tuple[str, ...] | None  # a picture's in one column. None is unknown, and () is an empty set


class Thumbnail(NamedTuple):
    pixels: bytes = b""
    tolerance: float = 1  # how many times the usual difference a copy may have
    crop_tolerance: float = 1  # likewise for a cropped or turned copy


class PictureRow(NamedTuple):
    """One picture of a source."""

    place: str  # where it is in the source, such as "line 7"; empty when the path is enough
    path: Path  # absolute
    cells: tuple[str, ...]  # the text in each column of labels
    split: SplitName | None = None
    group: str = ""
    digest: str = ""  # known once the picture has been checked
    thumbnail: Thumbnail = Thumbnail()  # likewise
    original: str = ""  # if it has near copies, the digest of the one picture that stands for them all
    labels: tuple[Names, ...] = ()  # known once the cells have been read
    split_fault: str = ""  # why it has no split, where other rows have one
    drawn: str = ""  # "random" or "chosen", if `czsl pick` or `czsl label` drew it

    def labelled(self, labels: tuple[Names, ...]) -> Self:
        """The row with these labels, and with cells that spell them."""
        return self._replace(labels=labels, cells=tuple(SET_SEPARATOR.join(names or ()) for names in labels))

    @property
    def has_label(self) -> bool:
        return any(names is not None for names in self.labels)

    @property
    def pair(self) -> NamedPair:
        """Only for a source that has two columns of labels."""
        state, obj = self.cells
        return state, obj

    @property
    def prompt(self) -> tuple[str, ...]:
        """The labels as a model reads them, whatever their spelling."""
        return tuple(map(prompt_text, self.cells))

    @property
    def prompt_pair(self) -> NamedPair:
        state, obj = self.prompt
        return state, obj

    @property
    def where(self) -> str:
        return f"{self.place}: {self.path}" if self.place else str(self.path)


@dataclass(frozen=True)
class Listing:
    """The rows of a source, and what it says of them all."""

    name: str
    rows: list[PictureRow]
    kind: Kind = "own"
    pairs: Mapping[SplitName, set[NamedPair]] = field(default_factory=dict)  # includes pairs without pictures
    is_exact: bool = False  # a table that czsl wrote, whose names and groups are final
    order: FolderOrder | None = None  # how folder names, or a column of pairs, were read
    headers: tuple[str, ...] = USUAL_HEADERS  # of the columns of labels
    columns: tuple[ColumnInfo, ...] = ()  # as far as the source describes them; all of them once the cells are read

    def without_published_split(self) -> Self:
        """With another split, a benchmark is no longer the published one, and counts as the user's own data."""
        return replace(self, kind="own" if self.kind == "benchmark" else self.kind, pairs={})

    def pictures(self, rows: list[PictureRow]) -> Pictures:
        """The pictures of some of its rows, which must have been checked."""
        return Pictures(
            tuple(row.path for row in rows),
            tuple(row.digest for row in rows),
            groups=tuple(row.group for row in rows),
            originals=tuple(row.original for row in rows),
            total=len(self.rows),
        )

    def table(self, keep_names: bool = False) -> LabelTable:
        """The table of its rows, which must have been read and checked.

        Args:
            keep_names: Whether a column keeps its known names that no picture has. Those of `--names` always stay.
        """
        columns = tuple(
            _column(info, [row.labels[position] for row in self.rows], keep_names)
            for position, info in enumerate(self.columns)
        )
        chosen = frozenset(number for number, row in enumerate(self.rows) if row.drawn == CHOSEN)
        return LabelTable(printable(self.name), self.pictures(self.rows), columns, self.kind == "synthetic", chosen)


def _column(info: ColumnInfo, labels: list[Names], keep_names: bool) -> Column:
    """Number each picture's names. The known names come first, and then the others in sorted order."""
    used = {name for label in labels for name in label or ()}
    known = [name for name in info.names if keep_names or info.is_listed or name in used]
    names = (*known, *sorted(used.difference(known)))
    number_of = {name: number for number, name in enumerate(names)}
    values = tuple(None if label is None else tuple(sorted(number_of[name] for name in label)) for label in labels)
    return Column(**asdict(replace(info, names=names)), values=values)
