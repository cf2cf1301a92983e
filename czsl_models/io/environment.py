"""Keeping what libraries set in `os.environ`, when they are first imported, from the caller's process."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# By joblib and scikit-learn, open_clip, and torch. None is needed once the import is over.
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
