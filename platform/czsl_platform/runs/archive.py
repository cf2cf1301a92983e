"""Checking the archive of a run's pictures in its storage."""

import logging
import zipfile

from czsl_models.io.remote import ERRORS, Remote

ZIP_ERRORS = (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError, RuntimeError, OverflowError)

logger = logging.getLogger(__name__)


def drop_if_damaged(archive: Remote) -> None:
    """Call this only with the pictures at hand, to make it anew."""
    if archive.exists() and not _is_sound(archive):
        logger.warning(f"{archive.uri} is damaged. It is made again.")
        archive.delete()


def _is_sound(archive: Remote) -> bool:
    """On another host only its directory is read, since the pictures may be many gigabytes."""
    with archive.system.open_input_file(str(archive.path)) as file:
        try:
            with zipfile.ZipFile(file) as pictures:
                return not (archive.is_local and pictures.testzip())
        except ZIP_ERRORS:
            return False
        except ERRORS:  # a place beyond its end; from another host, it may be the network
            return not archive.is_local
