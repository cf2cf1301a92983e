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
    name: str
    rows: list[PictureRow]
    kind: Kind = "own"
    pairs: Mapping[SplitName, set[NamedPair]] = field(default_factory=dict)  # includes pairs without pictures
    is_exact: bool = False  # a table that czsl wrote, whose names and groups are final
    order: FolderOrder | None = None  # how folder names, or a column of pairs, were read
    headers: tuple[str, ...] = USUAL_HEADERS  # of the columns of labels
    columns: tuple[ColumnInfo, ...] = ()  # as far as the source describes them; all of them once the cells are read

    def pictures(self, rows: list[PictureRow]) -> Pictures:
        """Those of some of its rows, once they are checked."""
        return Pictures(
            tuple(row.path for row in rows),
            tuple(row.digest for row in rows),
            groups=tuple(row.group for row in rows),
            originals=tuple(row.original for row in rows),
            total=len(self.rows),
        )

    def table(self, keep_names: bool = False) -> LabelTable:
        """The table of rows that are read and checked. Known names that no picture has stay only with `keep_names`."""
        columns = []
        for place, info in enumerate(self.columns):
            labels = [row.labels[place] for row in self.rows]
            used = {name for names in labels for name in names or ()}
            known = [name for name in info.names if keep_names or info.is_listed or name in used]
            names = (*known, *sorted(used.difference(known)))
            positions = {name: position for position, name in enumerate(names)}
            values = tuple(
                None if label is None else tuple(sorted(map(positions.__getitem__, label))) for label in labels
            )
            columns.append(Column(**asdict(replace(info, names=names)), values=values))
        chosen = frozenset(number for number, row in enumerate(self.rows) if row.drawn == CHOSEN)
        pictures = self.pictures(self.rows)
        return LabelTable(printable(self.name), pictures, tuple(columns), self.kind == "synthetic", chosen)
