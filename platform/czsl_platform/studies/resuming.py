"""Telling whether a folder holds the same study, so that a command may carry on in it."""

from typing import Any

from czsl_models.backbones.towers import fingerprint
from czsl_models.config import flatten
from czsl_models.errors import InputError
from czsl_platform.plan import Plan
from czsl_platform.run_folder import STUDY_FILE, RunFolder
from czsl_platform.studies.design import Design


def identity(plan: Plan, design: Design) -> dict[str, Any]:
    """The inputs that decide the trials' results. The workers may change, and the seeds may grow."""
    return {
        "study": design.name,
        "rows": [{"label": label, "params": params} for label, params in design.rows.items()],
        "seeds": len(design.seeds),
        "settings": plan.config.settings.model_dump(mode="json"),
        "data_fingerprint": plan.dataset.fingerprint,
        "backbone_fingerprints": sorted(info.fingerprint for info in plan.backbones.values()),
        "word_vectors_fingerprint": fingerprint(vars(plan.names)) if plan.names else None,
    }


def check_same(folder: RunFolder, wanted: dict[str, Any]) -> None:
    stored, asked = flatten(folder.read(STUDY_FILE)), flatten(wanted)
    stored["seeds"] = max(stored["seeds"], asked["seeds"])
    changes = [
        f"  {key} was {stored.get(key)}, and is now {value}" for key, value in asked.items() if stored.get(key) != value
    ]
    if changes:
        raise InputError(
            "\n".join([f"--out {folder.path} holds another study. Give a new folder, or undo these:", *changes])
        )
