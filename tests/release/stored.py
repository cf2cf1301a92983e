"""Putting a release's stored files into a test's folder."""

import json
import shutil
from pathlib import Path

from czsl_models.io.checksums import checksum
from tests.small import save_lasting_clip

MADE_IN = "/srv/project"


def unpack(archive, folder):
    """The stored files, as if they had been made in this folder, with the pictures and the backbone that they used."""
    shutil.unpack_archive(archive, folder)
    shutil.unpack_archive(Path(__file__).parents[1] / "format_1/data.zip", folder / "data")
    for path in folder.rglob("*.json"):
        values = json.loads(path.read_text().replace(MADE_IN, str(folder)))
        if "checksum" in values and path.name != "model.json":  # a model's leaves out the place of its backbone
            values["checksum"] = checksum(values)
        path.write_text(json.dumps(values))
    save_lasting_clip(folder / "clip")
