"""Telling whether stored bytes and JSON are still what was written."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

CHECKSUM = "checksum"  # the key under which a JSON file has that of its other keys


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksum(values: Mapping[str, Any]) -> str:
    """A checksum of the values as JSON reads them back. A file's spacing and the order of its keys do not count."""
    read_back = json.loads(json.dumps({key: value for key, value in values.items() if key != CHECKSUM}))
    return digest(json.dumps(read_back, sort_keys=True).encode())[:16]


def has_changed(values: Mapping[str, Any]) -> bool:
    """A file that has no checksum passes, so that a user can edit one on purpose by deleting that key."""
    return CHECKSUM in values and values[CHECKSUM] != checksum(values)
