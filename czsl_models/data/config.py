"""Which data to use, and how to read and split it."""

from typing import ClassVar, Literal

from pydantic import Field

from czsl_models.config import Config

FolderOrder = Literal["state/object", "object/state"]


class SourceConfig(Config):
    """How to read a user's table or folders."""

    required_columns: ClassVar[tuple[str, ...]] = ("path", "state", "object")

    path_column: str | None = None
    """The table's column of picture paths, if its header is not a usual one."""
    state_column: str | None = None
    """The table's column of states."""
    object_column: str | None = None
    """The table's column of objects."""
    split_column: str | None = None
    """The table's column that says train, val or test."""
    group_column: str | None = None
    """The table's column of groups: pictures of one group stay in one split."""
    folder_order: FolderOrder | None = None
    """Which comes first in a tree of folders. Two levels of folders need it."""
    skip_bad_pictures: bool = False
    """Leave out missing and unreadable pictures, and count them, instead of stopping."""


class ShareConfig(Config):
    """How much to hold out when a split is made."""

    unseen_share: float = Field(default=0.2, gt=0, lt=0.5)
    """When a split is made: the share of pairs held out as unseen for validation, and again for test."""
    seen_share: float = Field(default=0.15, gt=0, lt=0.5)
    """When a split is made: the share of each seen pair's pictures for validation, and again for test."""


class DataConfig(ShareConfig, SourceConfig):
    data: str = Field(default="demo", min_length=1)
    """A table or a folder, as a path or a URI such as s3://BUCKET/photos; mit-states, ut-zappos or cgqa; or demo."""
    split_seed: int = Field(default=0, ge=0)
    """The seed of the split that is made when the data has none."""
