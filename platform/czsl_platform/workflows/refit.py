"""`czsl refit`: training a run's model again on every picture, and shipping it by the rules of `czsl fit`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from czsl_models.core.devices import best_device
from czsl_models.core.model_config import MODELS, model_config_class
from czsl_models.core.results import Refit
from czsl_models.core.saving import load_model, save_model
from czsl_models.data.config import AttributesConfig, DataConfig
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.folds import joined
from czsl_models.data.store import leasing
from czsl_models.errors import InputError
from czsl_models.outputs import new_folder
from czsl_models.tagging.shipping import cross_validate, ship
from czsl_models.tagging.shots import find_shots
from czsl_platform.execution.trainer import same_torch_state
from czsl_platform.report.answer import shots_found
from czsl_platform.runs.data import data_changes, find_data
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.places import persistent_path
from czsl_platform.runs.records import Acceptance, Expected
from czsl_platform.workflows.promise import accepted_of, expected_of

REFIT = "refit"  # in the run's folder

logger = logging.getLogger(__name__)


class Refitted(NamedTuple):
    folder: Path
    choices: Refit
    expected: Expected
    accepted: list[Acceptance]


def refit_winner(
    folder: RunFolder, out: Path | None, data: str | None, model: type | None, new_share: float | None
) -> Refitted:
    """`data` says where the run's pictures are, if they have moved."""
    summary, stored = folder.summary(), folder.spec().config
    if not (summary.best or summary.fit):
        raise InputError(f"{folder.path} is not a sweep, a training or a fit, so it has no model to refit")
    if new_share is not None and not (isinstance(new_share, int | float) and 0 <= new_share <= 1):
        raise InputError(f"--new-share must be from 0 to 1, not {new_share!r}")
    target, device = persistent_path(out) if out else folder.path / REFIT, best_device()
    with new_folder(target) as hidden, same_torch_state(), leasing():
        winner = load_model(folder.best, device, network=model).model  # while it lives, the folds share its backbone
        whole, settings = _same_data(folder, data, winner.settings.model.name), winner.settings
        if summary.best and (epoch := folder.read_trial(summary.best.trial).best_epoch):
            settings = settings.replace({"epochs": epoch.number})
        share = stored.get("new_share") if new_share is None else new_share
        shots = find_shots(winner, whole)
        logger.info(shots_found(shots.pictures, len(shots.things)))
        logger.info("Cross-validating the model over folds of pictures")
        validation = cross_validate([settings], whole, share, stored["split_seed"], device, shots)
        logger.info(f"Training it on all {len(whole.splits['train']):,} pictures")
        saved = ship(settings, whole, validation.rules if validation else None, device, shots)
        save_model(saved, hidden)
    params = {name: settings.flat()[name] for name in (*settings.model.inference_grid(), "epochs")}
    choices = Refit(params=params, bias=saved.bias, temperature=saved.temperature)
    return Refitted(target, choices, expected_of(validation, shots), accepted_of(validation))


def _same_data(folder: RunFolder, data: str | None, winner: str) -> Dataset:
    """The run's pictures, all in train."""
    spec = folder.spec()
    models = [name for name in spec.rows if name in (*MODELS, winner)] if spec.kind == "fit" else []
    kind = AttributesConfig if any(model_config_class(name).takes_partial_labels for name in models) else DataConfig
    stored = {key: value for key, value in spec.config.items() if key in kind.model_fields}
    dataset = find_data(kind.parse(stored | ({"data": data} if data else {})), folder, with_split=spec.kind != "fit")
    if dataset.fingerprint != folder.info().data.fingerprint:
        changes = "".join(f"\n  {line}" for line in data_changes(folder, dataset))
        raise InputError(f"the data has changed since the run. Give the same with --data, or use `czsl fit`.{changes}")
    pictures = joined(list(dataset.splits.values()))
    return replace(dataset, vocabulary=replace(dataset.vocabulary, seen=pictures.pairs), splits={"train": pictures})
