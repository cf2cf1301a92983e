"""Telling whether a folder holds the same study, so that a command may carry on in it."""

from pathlib import Path
from typing import Any

from czsl_models.config import flatten
from czsl_models.data.dataset import Dataset
from czsl_models.errors import InputError
from czsl_platform.config import RunConfig
from czsl_platform.run_folder import RunFolder
from czsl_platform.studies.design import Design

STUDY_FILE = "study.json"


def is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).is_file()


def identity(config: RunConfig, design: Design, dataset: Dataset) -> dict[str, Any]:
    """All that decides the trials' results. The number of seeds and of workers may change."""
    return {
        "study": design.name,
        "rows": [{"label": label, "params": params} for label, params in design.rows.items()],
        "settings": config.settings.model_dump(mode="json"),
        "data_fingerprint": dataset.fingerprint,
        "word_vectors": config.record()["word_vectors"],
    }


def check_same(folder: Path, wanted: dict[str, Any]) -> None:
    stored, asked = flatten(RunFolder(folder).read(STUDY_FILE)), flatten(wanted)
    changes = [
        f"  {key} was {stored.get(key)}, and is now {value}" for key, value in asked.items() if stored.get(key) != value
    ]
    if changes:
        raise InputError(
            "\n".join([f"--out {folder} holds another study. Give a new folder, or undo these:", *changes])
        )
