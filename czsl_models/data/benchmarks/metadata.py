"""A benchmark's `.t7` file: its list of pictures, read without running anything in it."""

import warnings
from pathlib import Path
from typing import NamedTuple

from czsl_models.data.readers.text import check_row_count, check_size
from czsl_models.errors import InputError

KEYS = ("image", "attr", "obj", "set")
PLAIN = (str, int, float, list, tuple, dict, type(None))


class MetadataEntry(NamedTuple):
    image: str
    state: str
    object: str
    split: str
    raw_image: str  # UT-Zappos: the path in the raw archive


def read_metadata(path: Path) -> list[MetadataEntry]:
    import torch  # here, so that reading any other data does not load torch

    check_size(path.stat().st_size)
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            records = torch.load(file, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception:  # the restricted unpickler raises nearly every type on damaged bytes
        raise InputError(
            f"{path.name} is damaged, or holds more than plain data. Nothing in it was run. Get a fresh copy."
        ) from None
    if not isinstance(records, list):
        raise InputError(f"{path.name} holds a {type(records).__name__}, not a list of pictures. Get a fresh copy.")
    check_row_count(len(records))
    for number, record in enumerate(records, 1):
        if not _is_entry(record):
            raise InputError(f"entry {number} of {path.name} is not plain data with text for {', '.join(KEYS)}.")
    return [MetadataEntry(r["image"], r["attr"], r["obj"], r["set"], str(r.get("_image", ""))) for r in records]


def _is_entry(record: object) -> bool:
    if not isinstance(record, dict) or not all(isinstance(value, PLAIN) for value in record.values()):
        return False
    unlabelled = "NA" in (record.get("attr"), record.get("set"))  # these are dropped, whatever else they hold
    return all(key in record and (unlabelled or isinstance(record[key], str)) for key in KEYS)
