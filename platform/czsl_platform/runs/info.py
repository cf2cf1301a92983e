"""What a run says of itself: its identity, and where its data and records are."""

from pydantic import Field

from czsl_models.core.results import Record


class DataInfo(Record):
    name: str
    synthetic: bool
    fingerprint: str


class RunInfo(Record):
    """`run.json`."""

    data: DataInfo
    versions: dict[str, str]
    earlier_versions: list[dict[str, str]] = Field(default_factory=list)
    id: str = ""
    commands: list[str] = Field(default_factory=list)
    source: str | None = None  # of the data
    storage: str | None = None
    tracking_uri: str | None = None
    folder: str | None = None  # where it was when this was written
    copied_from: str | None = None  # the id of the run whose folder this began as a copy of
    digests: dict[str, str] = Field(default_factory=dict)  # SHA-256, by name, of files that have no checksum in them
