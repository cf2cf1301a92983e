"""Undoing the changes that libraries make to `os.environ` when they are first imported."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Set by joblib, scikit-learn, open_clip and torch. None is needed after the import.
SET_ON_IMPORT = ("KMP_INIT_AT_FORK", "KMP_DUPLICATE_LIB_OK", "TOKENIZERS_PARALLELISM", "TORCHINDUCTOR_CACHE_DIR")


@contextmanager
def restored_environment(names: Iterable[str] = SET_ON_IMPORT) -> Iterator[None]:
    """Put these variables back afterwards. Others are left alone, since another thread may have set them."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
