"""Frozen text features on disk: a table for each backbone, with a row for each prompt."""

import logging
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from czsl_models.io.files import cache_root
from czsl_models.io.progress import progress
from czsl_models.prompts.packed import Prompt

PROMPTS_AT_ONCE = 32
BUSY_SECONDS = 60

Encode = Callable[[Sequence[Prompt]], np.ndarray]  # to float32 [prompts, width]


def cached_features(name: str, prompts: Sequence[Prompt], encode: Encode) -> np.ndarray:
    """Only the prompts that the table `name` lacks are encoded. A served model may have no cache to write to."""
    file = cache_root() / "prompts" / f"{name}.db"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        return _through_table(str(file), prompts, encode)
    except (OSError, sqlite3.Error) as error:
        logging.getLogger(__name__).warning(
            f"{file} cannot be used ({error}), so prompts are encoded each time. "
            "Delete it if it is damaged, or set CZSL_CACHE to another folder."
        )
        return _through_table(":memory:", prompts, encode)


def _through_table(database: str, prompts: Sequence[Prompt], encode: Encode) -> np.ndarray:
    """Processes may encode a prompt at the same time. All then read the feature that was stored first."""
    with closing(sqlite3.connect(database, timeout=BUSY_SECONDS)) as table:
        table.execute("create table if not exists features (prompt text primary key, feature blob)")

        def row(prompt: Prompt) -> list[bytes]:
            return [each for (each,) in table.execute("select feature from features where prompt = ?", [str(prompt)])]

        missing = [prompt for prompt in dict.fromkeys(prompts) if not row(prompt)]
        with progress("Encoding prompts", len(missing)) as advance:
            for start in range(0, len(missing), PROMPTS_AT_ONCE):
                part = missing[start : start + PROMPTS_AT_ONCE]
                new = zip(map(str, part), map(np.ndarray.tobytes, encode(part)), strict=True)
                with table:
                    table.executemany("insert or ignore into features values (?, ?)", new)
                advance(len(part))
        return np.stack([np.frombuffer(row(prompt)[0], np.float32) for prompt in prompts])
