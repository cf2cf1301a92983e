"""Sizes past which input is refused. Each lies far above real use."""

from czsl_models.errors import InputError

ROWS = 5_000_000
TABLE_BYTES = 2 * 2**30
NAME_LENGTH = 200
NAME_WORDS = 6  # a column in which most cells differ and have more is free text
SET_NAMES = 1_000  # in one column
PICTURE_PIXELS = 150_000_000
PICTURE_BYTES = 2**30
ARCHIVE_ENTRIES = 2_000_000
ARCHIVE_BYTES = 100 * 2**30  # of a download, and of what it unpacks to


def check_table_bytes(size: int) -> None:
    if size > TABLE_BYTES:
        raise InputError(f"it is larger than the limit of {TABLE_BYTES:,} bytes. Keep only the labels in it.")


def check_row_count(count: int) -> None:
    if count > ROWS:
        raise InputError(f"it has more than the limit of {ROWS:,} rows. Use a part of it.")
