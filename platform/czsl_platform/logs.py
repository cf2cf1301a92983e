"""czsl's log. Progress has the level INFO."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

LOGGERS = [logging.getLogger(name) for name in ("czsl_models", "czsl_platform")]


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Send progress and warnings to a handler for a block. A level that the user has set stands."""
    with ExitStack() as stack:
        for logger in LOGGERS:
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logger.level or logging.INFO)
            logger.addHandler(handler)
        yield


@contextmanager
def warning_on_failure(consequence: str) -> Iterator[None]:
    """Turn any error of an optional step into a warning."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "cause", None) or error  # Ray wraps an actor's error
        logging.getLogger(__name__).warning(f"{consequence}: {cause!r}")
