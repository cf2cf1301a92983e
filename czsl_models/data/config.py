"""Which data to use, and how to read and split it."""

import csv
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from czsl_models.config import Config

REPEATABLE = ("label", "state_column", "ordered", "unlabelled")  # the fields of `TableConfig` whose flags may repeat
NO_SEPARATOR = "none"

FolderOrder = Literal["state/object", "object/state"]


def _not_empty(name: str) -> str:
    if not name:
        raise ValueError("it is empty")
    return name


SourceName = Annotated[str, AfterValidator(_not_empty)]  # with `min_length`, pydantic refuses a path that is not UTF-8


class SourceConfig(Config):
    """How to read a user's table or folders."""

    required_columns: ClassVar[tuple[str, ...]] = ("path", "state", "object")

    path_column: str | None = None
    """The table's column of picture paths, if its header is not a usual one."""
    object_column: str | None = None
    """The table's column of objects; or its columns of 0 and 1 that are objects."""
    pair_column: str | None = None
    """The table's column of pairs, such as 'ripe tomato', in place of a state column and an object column."""
    split_column: str | None = None
    """The table's column that says train, val or test."""
    group_column: str | None = None
    """The table's column of groups: pictures of one group stay in one split."""
    pictures_in: str | None = None
    """The folder or archive that the table's paths start from, if that is not the table's own."""
    folder_order: FolderOrder | None = None
    """Which comes first in folders' names or in --pair-column. Two levels of folders need it."""
    skip_bad_pictures: bool = False
    """Leave out missing and unreadable pictures, and count them, instead of stopping."""
    skip_bad_rows: bool = False
    """Leave out a table's unusable rows, and count them, instead of stopping."""

    @property
    def state_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def pair_order(self) -> FolderOrder:
        """The order in which a name such as 'ripe tomato' is read."""
        return self.folder_order or "state/object"


class TableConfig(SourceConfig):
    """Which pictures and columns of labels to read, and how."""

    data: SourceName = "demo"
    """A table, folder or archive, as a path or a URI such as s3://BUCKET/photos; a fetched benchmark; or demo."""
    label: tuple[str, ...] = ()
    """A column of labels. Give it once for each; the last is the object, if it has one value for each picture."""
    state_column: tuple[str, ...] = ()
    """A column of states, once for each attribute; or the columns of 0 and 1 that are states, as in red,green."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """What stands between several names in a cell, if czsl cannot tell. With none, every cell is one name."""
    empty: Literal["none", "unknown"] | None = None
    """What an empty cell in a column of sets means: that no name holds, or that nobody labelled it."""
    unlabelled: tuple[str, ...] = ()
    """Values that stand for no label, as in 'Not sure,Skip'."""
    ordered: tuple[str, ...] = ()
    """A column that is a scale, as COLUMN=LOW,...,HIGH. Give it once for each."""

    @property
    def state_columns(self) -> tuple[str, ...]:
        return self.state_column

    @property
    def scales(self) -> dict[str, list[str]]:
        """The names of each ordered column, from low to high."""
        parts = (scale.partition("=") for scale in self.ordered)
        return {header.strip(): _split_names(names) for header, _, names in parts}

    @field_validator(*REPEATABLE, mode="before")
    @classmethod
    def _take_one_or_none(cls, value: object) -> object:
        if value is None:
            return ()
        return (value,) if isinstance(value, str) else value

    @field_validator("unlabelled", mode="before")
    @classmethod
    def _divide_names(cls, value: object) -> object:
        texts = [value] if isinstance(value, str) else value
        if isinstance(texts, list | tuple):
            return [name for text in texts for name in _split_names(str(text))]
        return value

    @field_validator("ordered", mode="before")
    @classmethod
    def _take_a_mapping(cls, value: object) -> object:
        if isinstance(value, Mapping):
            return [f"{header}={_join_names(names)}" for header, names in value.items()]
        return value

    @model_validator(mode="after")
    def _check_scales(self) -> Self:
        if len(self.scales) < len(self.ordered):
            raise ValueError("--ordered is given twice for one column")
        for header, names in self.scales.items():
            if len(names) < 2 or len({name.lower() for name in names}) < len(names):
                raise ValueError(f"--ordered {header} needs two or more different names, as in size=small,medium,large")
        return self


class NamedTableConfig(TableConfig):
    names: SourceName | None = None
    """A table with a column for each label, which lists its names. Each is then a candidate, with or without pictures.
    A header may end in (set) or in (ordered)."""


class CollectionConfig(NamedTableConfig):
    backbone: str | None = None
    """As for `czsl fit`, whose features are shared if the backbone and the size are the same. None is its default."""
    size: Annotated[int, Field(ge=1, le=2048)] | None = None
    """The pictures' side in pixels. None is the default of `czsl fit`."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides which pictures are drawn at random."""


def _split_names(text: str) -> list[str]:
    """The names between commas. One that holds a comma stands in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def _join_names(names: object) -> str:
    if not isinstance(names, list | tuple):
        return str(names)
    return ",".join(f'"{name}"' if "," in name else name for name in map(str, names))


class PairConfig(SourceConfig):
    """How to read a source that has one state and one object in each row."""

    state_column: str | None = None
    """The table's column of states; or its columns of 0 and 1 that are states, as in red,green,blue."""

    @property
    def state_columns(self) -> tuple[str, ...]:
        return () if self.state_column is None else (self.state_column,)


class ShareConfig(Config):
    """How much to hold out when a split is made."""

    unseen_share: float = Field(default=0.2, gt=0, lt=0.5)
    """When a split is made: the share of pairs held out as unseen for validation, and again for test."""
    seen_share: float = Field(default=0.15, gt=0, lt=0.5)
    """When a split is made: the share of each seen pair's pictures for validation, and again for test."""


class SplitConfig(ShareConfig):
    split_seed: int = Field(default=0, ge=0)
    """The seed of the split that is made when the data has none."""


class DataConfig(SplitConfig, PairConfig):
    data: SourceName = "demo"
    """A table, folder or archive, as a path or a URI such as s3://BUCKET/photos; mit-states, ut-zappos, cgqa; demo."""

    def table_config(self) -> TableConfig:
        return TableConfig(**{name: getattr(self, name) for name in ("data", *PairConfig.model_fields)})
