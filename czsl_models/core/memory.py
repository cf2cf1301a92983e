"""Recognising an out-of-memory error, and the advice that goes with it."""

ADVICE = (
    "Lower --train.prompt-memory, give --train.recompute or raise --train.accumulation: "
    "`czsl resume` takes all three. If several trials share the memory, lower --concurrent-trials."
)
MESSAGES = ("OutOfMemoryError", "MemoryError", "can't allocate memory", "out of memory", "running low on memory")


def is_out_of_memory(error: BaseException) -> bool:
    """By the message too: torch's CPU allocator and Ray's memory monitor give the cause only there."""
    return any(message in f"{type(error).__name__} {error}" for message in MESSAGES)
