"""Running out of memory, in a user's words."""

ADVICE = (
    "Lower --train.prompt-memory, raise --train.accumulation or give --train.recompute: none changes the result, "
    "and `czsl resume` takes all three. If several trials share the memory, lower --concurrent-trials."
)
SIGNS = ("OutOfMemoryError", "MemoryError", "can't allocate memory", "out of memory", "running low on memory")


def is_out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator raises a plain RuntimeError, and Ray's monitor tells of its kills only in words."""
    return any(sign in f"{type(error).__name__} {error}" for sign in SIGNS)
