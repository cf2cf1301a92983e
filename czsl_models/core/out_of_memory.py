"""Recognising an out-of-memory error, and the settings to try after one. Importing this does not import torch."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

ADVICE = (
    "Lower --train.prompt-memory, give --train.recompute or raise --train.accumulation: "
    "`czsl resume` takes all three. If several trials share the memory, lower --concurrent-trials."
)
MESSAGES = (
    "MemoryError",
    "out of memory",
    "ALLOC_FAILED",  # cuBLAS and cuDNN
    "can't allocate memory",  # torch's CPU allocator
    "not enough memory",  # the same on Windows
    "running low on memory",  # Ray's memory monitor
)


def is_out_of_memory(error: BaseException) -> bool:
    """Check the message as well as the type, since most libraries give the cause only there."""
    return any(message in f"{type(error).__name__} {error}" for message in MESSAGES)


def fallbacks(settings: Mapping[str, Any], workers: int) -> Iterator[dict[str, Any]]:
    """The settings to try in turn, by dotted name: recomputation, then doubled accumulation down to one picture.

    There are none if the user has chosen any of the memory settings.
    """
    if settings["train.recompute"] or settings["train.prompt_memory"] or settings["train.accumulation"] > 1:
        return
    pictures_of_a_worker = math.ceil(settings["train.batch_size"] / workers)
    most_doublings = math.ceil(math.log2(pictures_of_a_worker))
    for doublings in range(most_doublings + 1):
        yield {"train.recompute": True, "train.accumulation": 2**doublings}


def fallback_notice(fallback: Mapping[str, Any]) -> str:
    passes = fallback["train.accumulation"]
    flags = "--train.recompute" + (f" --train.accumulation {passes}" if passes > 1 else "")
    return f"memory ran out, so training goes on with {flags}"
