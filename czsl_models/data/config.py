"""Which data to use, and how to read and split it."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from czsl_models.config import Config

ONE_STATE_COLUMN = "only `czsl fit` with stack takes several attributes. Give --state-column once."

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
    state_column: str | None = None
    """The table's column of states; or its columns of 0 and 1 that are states, as in red,green,blue."""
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
    """Leave out a table's unlabelled and malformed rows, and count them, instead of stopping."""

    @property
    def state_columns(self) -> tuple[str | None, ...]:
        return (self.state_column,)

    @property
    def takes_partial_labels(self) -> bool:
        """Whether a cell may be empty, and a picture may have two values of an attribute."""
        return False


class ShareConfig(Config):
    """How much to hold out when a split is made."""

    unseen_share: float = Field(default=0.2, gt=0, lt=0.5)
    """When a split is made: the share of pairs held out as unseen for validation, and again for test."""
    seen_share: float = Field(default=0.15, gt=0, lt=0.5)
    """When a split is made: the share of each seen pair's pictures for validation, and again for test."""


class DataConfig(ShareConfig, SourceConfig):
    data: SourceName = "demo"
    """A table, folder or archive, as a path or a URI such as s3://BUCKET/photos; mit-states, ut-zappos, cgqa; demo."""
    split_seed: int = Field(default=0, ge=0)
    """The seed of the split that is made when the data has none."""


class AttributesConfig(DataConfig):
    """For a table with any number of attributes."""

    other_state_columns: tuple[str, ...] = ()
    """The columns of further attributes. Giving --state-column several times does the same."""

    @property
    def state_columns(self) -> tuple[str | None, ...]:
        return self.state_column, *self.other_state_columns

    @property
    def takes_partial_labels(self) -> bool:
        return self.pair_column is None
