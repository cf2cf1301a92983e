"""Frozen text features on disk: a table for each backbone, with a row for each prompt."""

import logging
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from czsl_models.io.budget import within_budget
from czsl_models.io.files import cache_root
from czsl_models.io.progress import progress
from czsl_models.prompts.packed import Prompt

PROMPTS_AT_ONCE = 32
BUSY_SECONDS = 60

Encode = Callable[[Sequence[Prompt]], np.ndarray]  # to float32 [prompts, width]


def cached_features(name: str, prompts: Sequence[Prompt], encode: Encode) -> np.ndarray:
    """Only the prompts that the table `name` lacks are encoded. A served model may have no cache to write to."""
    file, features = cache_root() / "prompts" / f"{name}.db", dict[Prompt, bytes]()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        _through_table(file, prompts, encode, features)
    except (OSError, sqlite3.Error) as error:
        logging.getLogger(__name__).warning(
            f"{file} cannot be used ({error}), so the prompts that it lacks are encoded each time. "
            "Delete it if it is damaged, or set CZSL_CACHE to another folder."
        )
        _through_table(":memory:", [prompt for prompt in prompts if prompt not in features], encode, features)
    return np.stack([np.frombuffer(features[prompt], np.float32) for prompt in prompts])


def _through_table(
    database: Path | str, prompts: Sequence[Prompt], encode: Encode, features: dict[Prompt, bytes]
) -> None:
    """Fill `features`. Processes may encode a prompt at the same time; all then read the one that was stored first."""
    with closing(sqlite3.connect(database, timeout=BUSY_SECONDS)) as table:
        table.execute("create table if not exists checked_features (prompt text primary key, feature blob, crc32 int)")

        def read(wanted: Sequence[Prompt]) -> None:
            for prompt in wanted:
                query = "select cast(feature as blob), crc32 from checked_features where prompt = ?"
                for feature, crc32 in table.execute(query, [str(prompt)]).fetchall():
                    if not feature or zlib.crc32(feature) != crc32:
                        raise sqlite3.DataError("a checksum is wrong")
                    features[prompt] = feature

        read(prompts)
        missing = [prompt for prompt in dict.fromkeys(prompts) if prompt not in features]
        starts = range(0, len(missing), PROMPTS_AT_ONCE)
        with progress("Encoding prompts", len(missing)) as advance:
            for start in within_budget(starts, len(starts)):
                part = missing[start : start + PROMPTS_AT_ONCE]
                new = zip(part, map(np.ndarray.tobytes, encode(part)), strict=True)
                rows = [(str(prompt), feature, zlib.crc32(feature)) for prompt, feature in new]
                with table:
                    table.executemany("insert or ignore into checked_features values (?, ?, ?)", rows)
                read(part)
                if not features.keys() >= set(part):
                    raise sqlite3.DataError("a feature was not kept")
                advance(len(part))
