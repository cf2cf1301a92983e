"""The user's own pictures, on which `czsl export` counts the answers that its file changes."""

import logging
import random
from pathlib import Path

import numpy as np

from czsl_models.data.findings import Findings, printable
from czsl_models.data.images import Resize
from czsl_models.data.readers.picture_list import Listed, list_pictures
from czsl_models.data.tables.columns import PictureColumns
from czsl_models.errors import InputError
from czsl_models.inference.labelling import read_listed
from czsl_platform.runs.folder import SPLIT_FILE

MOST_GIVEN, MOST_OF_A_RUN = 1000, 200


def given_pictures(given: str, resize: Resize) -> list[np.ndarray]:
    """The pixels of a sample of those in a folder, an archive or a table. It is an error if none can be read."""
    entries, pixels = read_listed(_sample(_listed(given), MOST_GIVEN), resize.apply)
    unread = [entry for entry in entries if entry.error]
    if unread:
        reason = printable(f"{unread[0].path}: {unread[0].error}")
        if not pixels:
            raise InputError(f"--check has no picture that can be read. {reason}")
        logging.getLogger(__name__).warning(
            f"the check leaves out {len(unread):,} unreadable pictures, such as {reason}"
        )
    return pixels


def pictures_of_run(model_dir: Path, resize: Resize) -> list[np.ndarray]:
    """Likewise for the run that has this model as `best` or `trials/N`. Only those on this machine are read."""
    folder = model_dir.resolve().parent
    run = folder.parent if folder.name == "trials" else folder
    try:
        listed = _listed(str(run / SPLIT_FILE))
    except InputError:  # they have been moved
        return []
    at_hand = [picture for picture in listed if isinstance(picture.source, Path) and picture.source.is_file()]
    return read_listed(_sample(at_hand, MOST_OF_A_RUN), resize.apply)[1]


def _listed(source: str) -> list[Listed]:
    """A picture that has several rows counts once."""
    return list({picture.name: picture for picture in list_pictures(source, PictureColumns(), Findings())}.values())


def _sample(pictures: list[Listed], most: int) -> list[Listed]:
    return random.Random(0).sample(pictures, min(most, len(pictures)))
