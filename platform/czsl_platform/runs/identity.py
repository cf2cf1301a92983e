"""Telling whether a command asks for the run that a folder holds, so that it may carry on there."""

import logging
from typing import Any

from czsl_models.config import flatten
from czsl_models.core.results import DEFAULT_METRIC
from czsl_models.core.settings import MEMORY_SETTINGS, Settings
from czsl_models.data.dataset import Dataset
from czsl_models.errors import InputError
from czsl_platform.runs.data import data_changes
from czsl_platform.runs.folder import CONFIG_FILE, STUDY_FILE, SWEEP_FILE, RunFolder

WHEN_ABSENT = {"metric": str(DEFAULT_METRIC), "sampler": "tpe", "scheduler": "asha"}  # what older runs had


def check_same(folder: RunFolder, wanted: dict[str, Any], dataset: Dataset) -> None:
    stored: dict[str, Any] = WHEN_ABSENT | _stored(folder)
    try:
        stored["settings"] = Settings.parse(stored["settings"]).model_dump(mode="json")  # with any that czsl has gained
    except InputError as error:
        raise InputError(f"the settings that {folder.path} has stored do not fit its model. {error}") from None
    before, now = _without_memory_settings(stored), _without_memory_settings(wanted)
    changed = [key for key, value in now.items() if before.get(key, value) != value]
    lines = [
        f"  {key} was {before[key]}, and is now {now[key]}"
        for key in changed
        if not (key == "seeds" and now[key] > before[key])
    ]
    if "data_fingerprint" in changed:
        lines += [f"    {line}" for line in data_changes(folder, dataset)]
    if lines:
        raise InputError("\n".join([f"{folder.path} holds another run. Start a new one, or undo these:", *lines]))


def _without_memory_settings(identity: dict[str, Any]) -> dict[str, Any]:
    """By dotted name. A comparison's models may each have some of their own."""
    free = [f"settings.{name}" for name in MEMORY_SETTINGS]
    values = {key: value for key, value in flatten(identity).items() if key not in free}
    if "rows" in values:
        values["rows"] = [
            row | {"params": {key: value for key, value in row["params"].items() if key not in MEMORY_SETTINGS}}
            for row in values["rows"]
        ]
    return values


def _stored(folder: RunFolder) -> dict[str, Any]:
    for name in (STUDY_FILE, SWEEP_FILE):
        if folder.has(name):
            return folder.read(name)
    if folder.info().folder:  # not every sweep of the first release has a file of its own for this
        logging.getLogger(__name__).warning(
            f"{folder.path / SWEEP_FILE} is missing, so {CONFIG_FILE} is taken on trust"
        )
    config = folder.read(CONFIG_FILE)
    return {
        "settings": {name: config[name] for name in Settings.model_fields if name in config},
        "search": sorted(config.get("search", ())),
        "data_fingerprint": folder.info().data.fingerprint,
    }
