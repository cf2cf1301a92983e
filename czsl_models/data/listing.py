"""What a source lists, before any of it is checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from czsl_models.data.config import FolderOrder
from czsl_models.data.dataset import USUAL_HEADERS, Kind, SplitName, prompt_text

NamedPair = tuple[str, str]  # (state, object)


class Thumbnail(NamedTuple):
    pixels: bytes = b""
    tolerance: float = 1  # how many times the usual difference a copy may have
    crop_tolerance: float = 1  # likewise for a cropped or turned copy


class Row(NamedTuple):
    place: str  # where it is in the source, such as "line 7"; empty when the path is enough
    path: Path  # absolute
    state: str
    object: str
    split: SplitName | None = None
    group: str = ""
    digest: str = ""  # known once the picture has been checked
    thumbnail: Thumbnail = Thumbnail()  # likewise
    original: str = ""  # if it has near copies, the digest of the one picture that stands for them all
    attribute: int = 0  # the column that `state` is from, until a picture's rows are joined
    tags: tuple[tuple[str, ...], ...] = ()  # once they are, its names in each column, if `pair` cannot say all

    @property
    def pair(self) -> NamedPair:
        return self.state, self.object

    @property
    def prompt(self) -> NamedPair:
        """The pair as a model reads it, whatever its spelling."""
        return prompt_text(self.state), prompt_text(self.object)

    @property
    def where(self) -> str:
        return f"{self.place}: {self.path}" if self.place else str(self.path)


@dataclass(frozen=True)
class Listing:
    name: str
    rows: list[Row]
    kind: Kind = "own"
    pairs: Mapping[SplitName, set[NamedPair]] = field(default_factory=dict)  # includes pairs without pictures
    is_exact: bool = False  # a split that czsl wrote, whose names and groups are final
    order: FolderOrder | None = None  # how folder names, or a column of pairs, were read
    headers: tuple[str, ...] = USUAL_HEADERS  # of the attributes' columns, and last of the object's
