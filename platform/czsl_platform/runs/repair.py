"""Before a resume trains anything: finding what is damaged in its folder, and repairing it or having it made again."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from czsl_models import upgrade
from czsl_models.errors import DamagedFileError, InputError
from czsl_models.io.checksums import digest, has_changed
from czsl_models.saved.files import MODEL_FILES, WEIGHTS_DIGEST, read_description, read_model_files
from czsl_models.training import CHECKPOINTS
from czsl_models.training.checkpoint import read_checkpoint
from czsl_platform.runs.folder import (
    INSIGHTS_FILE,
    JACKKNIFE_FILE,
    PICTURES_FILE,
    RESULTS_FILE,
    RUN_FILE,
    SUMMARY_FILE,
    TRIAL_FILE,
    RunFolder,
)
from czsl_platform.runs.records import Summary, TrialSpec
from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Trial

logger = logging.getLogger(__name__)


def fault_of(path: Path) -> str | None:
    """A sentence that names the damaged or missing file. A path with no suffix is the folder of a saved model."""
    try:
        if not path.suffix:
            read_model_files(path)
        elif path.name in MODEL_FILES:
            read_model_files(path.parent)
        elif path.suffix == ".json":
            RunFolder(path.parent).read_as_stored(path.name)
        elif path.parent.name == CHECKPOINTS:
            read_checkpoint(path)
    except DamagedFileError as error:
        return error.fault
    return None


def warn_of_changes(folder: RunFolder) -> None:
    """Check `run.json` and `split.csv`, which a resume reads before it repairs anything, and then writes anew."""
    if has_changed(folder.read_as_stored(RUN_FILE)):
        logger.warning(f"{folder.path / RUN_FILE} has been edited or is damaged (its checksum is wrong)")
    for name, expected in folder.info().digests.items():
        if not folder.has(name):
            logger.warning(f"{folder.path / name} is missing. It is made again if the run's data is at hand.")
        elif digest((folder.path / name).read_bytes()) != expected:
            logger.warning(f"{folder.path / name} is damaged. It is made again if the run's data is at hand.")


def repair(folder: RunFolder, spec: RunSpec) -> None:
    """Repair an experiment's trials, or have them trained again. A warning names each damaged file."""
    summary = _summary(folder)
    winner = summary.best.trial if summary and summary.best else None
    known = {trial.id: trial.spec for trial in summary.trials} if summary else {}
    if winner is not None:
        upgrade.check_copies_agree(folder.best, folder.path / f"trials/{winner}")
    begun = {int(path.name) for path in folder.path.glob("trials/*") if path.name.isdecimal()}
    for number in sorted(begun | known.keys()):
        try:
            trial = folder.read_trial(number)
        except DamagedFileError as error:
            # A study lists its trials anew, and Optuna proposes its last one anew. Any other needs its settings.
            is_made_anew = not spec.is_search or (number not in known and number >= max(begun, default=0))
            trial_spec = None
            if not is_made_anew:
                trial_spec = known.get(number) or _salvaged(folder, number, spec, error.fault)
            if trial_spec or any(folder.path.glob(f"trials/{number}/*")):
                logger.warning(f"{error.fault} Trial {number} is trained again.")
            folder.remove_folder(f"trials/{number}")
            if trial_spec:
                folder.write_trial(Trial(trial_spec, spec.settings.replace(trial_spec.params).epochs, "interrupted"))
        else:
            _repair_trial(folder, trial, is_winner=number == winner and trial.usable)
    warn_of_damaged_results(folder, has_model=winner is not None)


def warn_of_damaged_results(folder: RunFolder, has_model: bool = False) -> None:
    """A warning is enough, since the command writes these anew. With `has_model`, a missing `best/` counts too."""
    for name in (SUMMARY_FILE, INSIGHTS_FILE, PICTURES_FILE, "best"):
        is_expected = (folder.path / name).exists() or (name == "best" and has_model)
        fault = fault_of(folder.path / name) if is_expected else None
        if fault:
            logger.warning(f"{fault} It is written anew.")


def _summary(folder: RunFolder) -> Summary | None:
    with suppress(InputError):
        return folder.summary()
    return None


def _salvaged(folder: RunFolder, number: int, spec: RunSpec, fault: str) -> TrialSpec:
    """A search's trial, from a record that is damaged but still has its settings."""
    try:
        params = json.loads((folder.path / f"trials/{number}/{TRIAL_FILE}").read_bytes())["params"]
        return spec.proposed(number, params)
    except (InputError, OSError, ValueError, KeyError, TypeError):
        raise DamagedFileError(fault, "Restore it, or start a new run.") from None


def _repair_trial(folder: RunFolder, trial: Trial, is_winner: bool) -> None:
    place = folder.path / f"trials/{trial.id}"
    has_model = trial.history and trial.status != "diverged"
    fault = fault_of(place) if has_model else None
    if fault:
        if _is_best(folder, trial, is_winner):
            logger.warning(f"{fault} It is repaired from {folder.best}.")
            folder.put_trial_files(trial.id, read_model_files(folder.best))
        else:
            logger.warning(f"{fault} Trial {trial.id} is trained again.")
            folder.drop_resume_files(trial.id)
            folder.drop_evaluation(trial.id)
            trial.discard(fault)
            folder.write_trial(trial)
    results = [place / name for name in (RESULTS_FILE, JACKKNIFE_FILE) if (place / name).exists()]
    for path in (*folder.checkpoints(trial.id), *results):
        fault = fault_of(path)
        if fault:
            logger.warning(f"{fault} {'It is made again' if path in results else 'It is passed over'}.")
            folder.remove(path.relative_to(folder.path).as_posix())


def _is_best(folder: RunFolder, trial: Trial, is_winner: bool) -> bool:
    """Whether `best` is a sound copy of this trial's model. The summary may be older than it, or lost."""
    if fault_of(folder.best):
        return False
    try:
        description = read_description(folder.path / f"trials/{trial.id}")
    except DamagedFileError:
        return is_winner
    best = read_description(folder.best)
    return description == best or (is_winner and description.get(WEIGHTS_DIGEST) == best.get(WEIGHTS_DIGEST))
