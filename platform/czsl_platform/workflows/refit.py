"""Training a winner again on every picture, with what validation chose for it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import median, median_high, mode

from czsl_models.core.devices import best_device
from czsl_models.core.results import Refit
from czsl_models.core.saving import load_model, save_model
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset, Split
from czsl_models.errors import InputError
from czsl_models.evaluation.validation import Validator
from czsl_models.outputs import new_folder
from czsl_models.training.refit import refit
from czsl_platform.execution.trainer import same_torch_state
from czsl_platform.runs.data import data_changes, find_data
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.places import persistent_path
from czsl_platform.runs.records import Result
from czsl_platform.runs.trial import Trial

REFIT = "refit"  # in a sweep's folder


def choices_of(results: Sequence[Result], trials: Sequence[Trial]) -> Refit:
    """Combine the folds' choices: the commonest inference settings, and the median epochs, bias and temperature.

    The inference settings scale the scores, so only the folds that chose them give the bias and the temperature. A
    refitted model will mostly meet pairs that it has seen, so the temperature is that of the seen pictures.
    """
    params = dict(mode(tuple(result.params.items()) for result in results))
    alike = [result for result in results if result.params == params]
    return Refit(
        params=params | {"epochs": median_high(trial.best_epoch.number for trial in trials if trial.best_epoch)},
        bias={world: median(result.val[world].bias for result in alike) for world in ("closed", "open")},
        temperature=median(result.seen_temperature or result.temperature for result in alike),
    )


def refit_winner(folder: RunFolder, out: Path | None, data: str | None, model: type | None) -> tuple[Path, Refit]:
    """Returns where the new model is. `data` says where the run's pictures are, if they have moved."""
    if not (best := folder.summary().best):
        raise InputError(
            f"{folder.path} is not a sweep or a training, so it has no winner. `czsl fit` refits by itself."
        )
    with new_folder(target := persistent_path(out) if out else folder.path / REFIT) as hidden, same_torch_state():
        dataset = _same_data(folder, data)
        saved = load_model(folder.best, best_device(), network=model)
        _, temperature = Validator(saved.model, dataset.splits["val"]).temperatures(
            saved.bias_in("open"), dataset.photographed
        )
        choices = choices_of([best], [folder.read_trial(best.trial)])
        choices = choices.model_copy(update={"temperature": temperature})
        whole = _without_split(dataset)
        logging.getLogger(__name__).info(f"Training the winner on all {len(whole.splits['train']):,} pictures")
        save_model(refit(saved.model.settings, whole, choices, best_device()), hidden)
    return target, choices


def _same_data(folder: RunFolder, data: str | None) -> Dataset:
    stored = {key: value for key, value in folder.spec().config.items() if key in DataConfig.model_fields}
    dataset = find_data(DataConfig.parse(stored | ({"data": data} if data else {})), folder)
    if dataset.fingerprint != folder.info().data.fingerprint:
        changes = "".join(f"\n  {line}" for line in data_changes(folder, dataset))
        raise InputError(f"the data has changed since the run. Give the same with --data, or use `czsl fit`.{changes}")
    return dataset


def _without_split(dataset: Dataset) -> Dataset:
    splits = dataset.splits.values()
    paths, digests, labels = (
        tuple(chain(*(getattr(each, key) for each in splits))) for key in ("paths", "digests", "labels")
    )
    return replace(dataset, splits={"train": Split(paths, digests, labels, tuple(sorted(set(labels))))})
