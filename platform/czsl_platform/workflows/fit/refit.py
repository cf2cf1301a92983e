"""`czsl refit`: training a run's model again on every picture, and shipping it by the rules of `czsl fit`."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from czsl_models.core.devices import best_device
from czsl_models.core.results import Refit
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig, NamedTableConfig
from czsl_models.data.dataset import USUAL_HEADERS, Dataset
from czsl_models.data.label_table import Column, LabelTable
from czsl_models.data.splits.folds import joined
from czsl_models.data.store import leasing
from czsl_models.errors import InputError
from czsl_models.output_locks import new_folder
from czsl_models.saved.model import load_model, save_model
from czsl_models.saved.tagging_results import Accuracies
from czsl_models.tagging.folds import PAIR_FOLDS
from czsl_models.tagging.shipping import cross_validate, final_rules, ship
from czsl_models.tagging.shots import find_shots, with_shots_grouped
from czsl_platform.execution.trainer import same_torch_state
from czsl_platform.report.fit_results import shots_found
from czsl_platform.runs.data import data_changes, find_data, find_table
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.paths import persistent_path
from czsl_platform.runs.records import SEARCHES, Acceptance
from czsl_platform.runs.spec import table_options
from czsl_platform.workflows.fit.results import acceptances, chosen_params

REFIT = "refit"  # in the run's folder

logger = logging.getLogger(__name__)


class Refitted(NamedTuple):
    folder: Path
    choices: Refit
    expected: Accuracies
    accepted: list[Acceptance]


def refit_winner(
    folder: RunFolder, out: Path | None, data: str | None, model: type | None, new_share: float | None
) -> Refitted:
    """Cross-validate a run's model over folds of pictures, train it on all of them, and save it.

    Args:
        folder: A finished sweep, training or fit.
        out: A new folder for the model. None is `refit` in the run's folder.
        data: Where the run's pictures are, if they have moved.
        model: The model's class, if a notebook or a script defined it.
        new_share: The share of later pictures that will show a pair which the data lacks. None is the run's.
    """
    folder.info()  # which refuses any other folder
    folder.check_finished()
    if not (folder.is_fit or folder.spec().kind in SEARCHES):
        raise InputError(f"{folder.path} is not a sweep, a training or a fit, so it has no model to refit")
    if new_share is not None and not (isinstance(new_share, int | float) and 0 <= new_share <= 1):
        raise InputError(f"--new-share must be from 0 to 1, not {new_share!r}")
    stored: dict[str, Any] = folder.spec().config | ({"data": data} if data else {})
    config = NamedTableConfig.parse(
        {key: value for key, value in stored.items() if key in NamedTableConfig.model_fields}
    )
    target = persistent_path(out) if out else folder.path / REFIT
    device = best_device()
    with new_folder(target) as temporary, same_torch_state(), leasing():
        winner = load_model(folder.best, device, network=model).model  # while it lives, the folds share its backbone
        if folder.is_fit:
            table = find_table(config, folder)
            settings = winner.settings
        else:
            table = _as_table(_same_data(folder, stored))
            settings = _at_best_epoch(winner.settings, folder)
        shots = find_shots(winner, table)
        logger.info(shots_found(shots.pictures, len(shots.things)))
        logger.info("Cross-validating the model over folds of pictures")
        validation = cross_validate(
            [settings],
            table,
            device,
            shots,
            seed=stored["split_seed"],
            new_share=stored.get("new_share") if new_share is None else new_share,
            pair_folds=stored.get("folds", PAIR_FOLDS),
            is_trained=bool(winner.objectives()),
        )
        rules = final_rules(table, validation, shots, table_options(config))
        logger.info(f"Training it on all {len(table):,} pictures")
        saved = ship(settings, with_shots_grouped(table, shots), rules, device)
        save_model(saved, temporary)
    choices = Refit(params=chosen_params(settings), bias=saved.bias, temperature=saved.temperature)
    return Refitted(target, choices, rules.expected or Accuracies(), acceptances(rules))


def _at_best_epoch(settings: Settings, folder: RunFolder) -> Settings:
    best = folder.summary().best
    epoch = folder.read_trial(best.trial).best_epoch if best else None
    return settings.replace({"epochs": epoch.number}) if epoch else settings


def _same_data(folder: RunFolder, stored: dict[str, Any]) -> Dataset:
    config = DataConfig.parse({key: value for key, value in stored.items() if key in DataConfig.model_fields})
    dataset = find_data(config, folder)
    if dataset.fingerprint != folder.info().data.fingerprint:
        changes = "".join(f"\n  {line}" for line in data_changes(folder, dataset))
        raise InputError(f"the data has changed since the run. Give the same with --data, or use `czsl fit`.{changes}")
    return dataset


def _as_table(dataset: Dataset) -> LabelTable:
    """An experiment's pictures, from all its splits."""
    pictures = joined(list(dataset.splits.values()))
    names = dataset.vocabulary.states, dataset.vocabulary.objects
    columns = [
        Column(header=header, kind="one", names=names[side], values=tuple((label[side],) for label in pictures.labels))
        for side, header in enumerate(USUAL_HEADERS)
    ]
    return LabelTable(dataset.name, pictures.take(range(len(pictures))), tuple(columns), dataset.synthetic)
