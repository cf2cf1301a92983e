"""czsl's log, which holds no credentials. Progress has the level INFO."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from czsl_models.io.uris import without_credentials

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
def hiding_credentials() -> Iterator[None]:
    """Take the credentials out of all that any library logs during a block, and out of any error that ends it."""
    make_record = logging.getLogRecordFactory()

    def make_redacted_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        with suppress(TypeError, ValueError, KeyError):  # a message that does not fit its arguments is never shown
            message = record.getMessage()
            if without_credentials(message) != message:
                record.msg = without_credentials(message)
                record.args = ()
        return record

    logging.setLogRecordFactory(make_redacted_record)
    try:
        yield
    except Exception as error:
        _redact_error(error)
        raise
    finally:
        logging.setLogRecordFactory(make_record)


def _redact_error(error: BaseException) -> None:
    """Take the credentials out of an error, and out of those that led to it, since a traceback shows them too."""
    pending = [error]
    redacted_ids = set()
    while pending:
        current = pending.pop()
        redacted_ids.add(id(current))
        current.args = tuple(without_credentials(part) if isinstance(part, str) else part for part in current.args)
        if isinstance(current, OSError):
            for name in ("strerror", "filename", "filename2"):
                if isinstance(getattr(current, name), str):
                    setattr(current, name, without_credentials(getattr(current, name)))
        earlier = (current.__cause__, current.__context__, *current.args)
        pending += [other for other in earlier if isinstance(other, BaseException) and id(other) not in redacted_ids]


@contextmanager
def warning_on_failure(consequence: str) -> Iterator[None]:
    """Turn any error of an optional step into a warning."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "cause", None) or error  # Ray wraps an actor's error
        logging.getLogger(__name__).warning(f"{consequence}: {cause!r}")
