"""Before a resume trains anything: finding what is damaged in its folder, and repairing it or having it made again."""

import logging
from contextlib import suppress
from typing import Any

from czsl_models.core.model_files import DESCRIPTION, WEIGHTS, WEIGHTS_DIGEST, read_description, read_model_files
from czsl_models.core.settings import Settings
from czsl_models.errors import DamagedFileError, InputError
from czsl_models.io.checksums import digest, has_changed
from czsl_platform.runs.folder import RUN_FILE, STUDY_FILE, SUMMARY_FILE, RunFolder
from czsl_platform.runs.records import Params
from czsl_platform.runs.soundness import fault_of
from czsl_platform.runs.trial import Trial

WRITTEN_ANEW = (SUMMARY_FILE, "insights.json", "pictures.json")  # by any resume, as is `best`

logger = logging.getLogger(__name__)


def warn_of_changes(folder: RunFolder) -> None:
    """Of the files that are read before the folder is repaired. Both are then written anew."""
    if has_changed(folder.read(RUN_FILE)):
        logger.warning(f"{folder.path / RUN_FILE} has been edited or is damaged (its checksum is wrong)")
    for name, expected in folder.info().digests.items():
        if not folder.has(name):
            logger.warning(f"{folder.path / name} is missing. It is made again if the run's data is at hand.")
        elif digest((folder.path / name).read_bytes()) != expected:
            logger.warning(f"{folder.path / name} is damaged. It is made again if the run's data is at hand.")


def repair(folder: RunFolder, settings: Settings) -> None:
    summary = _summary(folder)
    winner = summary.get("best", {}).get("trial")
    params = {trial["id"]: trial["params"] for trial in summary.get("trials", ())}
    if winner is not None:
        _check_agree(folder, winner)
    begun = {int(path.name) for path in folder.path.glob("trials/*") if path.name.isdecimal()}
    for number in sorted(begun | params.keys()):
        try:
            trial = folder.read_trial(number)
        except DamagedFileError as error:
            can_be_proposed = folder.has(STUDY_FILE) or number >= max(begun, default=0)
            _start_again(folder, number, error.fault, params.get(number), can_be_proposed, settings)
        else:
            _repair_trial(folder, trial, is_winner=number == winner and trial.usable)
    for name in (*WRITTEN_ANEW, "best"):
        is_due = (folder.path / name).exists() or (name == "best" and winner is not None)
        if is_due and (fault := fault_of(folder.path / name)):
            logger.warning(f"{fault} It is written anew.")


def _summary(folder: RunFolder) -> dict[str, Any]:
    with suppress(DamagedFileError):
        return folder.summary().model_dump() if folder.has(SUMMARY_FILE) else {}
    return {}


def _check_agree(folder: RunFolder, winner: int) -> None:
    """The first release's weights have no digest, but its winner is stored twice."""
    places = folder.best, folder.path / f"trials/{winner}"
    with suppress(DamagedFileError):
        one, other = map(read_model_files, places)
        if (
            one[DESCRIPTION] == other[DESCRIPTION]
            and one != other
            and WEIGHTS_DIGEST not in read_description(places[0])
        ):
            raise InputError(
                f"{places[0] / WEIGHTS} and {places[1] / WEIGHTS} should be equal, so one of them is damaged. "
                "`czsl evaluate` shows which gives the summary's figures. Delete the other, and a resume repairs it."
            )


def _start_again(
    folder: RunFolder, number: int, fault: str, params: Params | None, can_be_proposed: bool, settings: Settings
) -> None:
    """A trial whose records are damaged. A search can propose only its last trial anew, so others need `params`."""
    name = f"trials/{number}"
    try:
        if params is None and not can_be_proposed:
            params = folder.read(f"{name}/trial.json", changed_ok=True)["params"]
        trial = None if params is None else Trial(number, params, settings.replace(params).epochs, "interrupted")
    except (InputError, KeyError):
        raise DamagedFileError(fault, "Restore it, or start a new run.") from None
    if trial or any((folder.path / name).glob("*")):
        logger.warning(f"{fault} Trial {number} is trained again.")
    folder.remove_folder(name)
    if trial:
        folder.write_trial(trial)


def _repair_trial(folder: RunFolder, trial: Trial, is_winner: bool) -> None:
    name = f"trials/{trial.id}"
    results = [path for path in (folder.path / name).glob("*.json") if path.name not in ("trial.json", DESCRIPTION)]
    has_model = trial.history and trial.status != "diverged"
    if has_model and (fault := fault_of(folder.path / name)):
        if _is_best(folder, trial, is_winner):
            logger.warning(f"{fault} It is repaired from {folder.best}.")
            folder.put_trial_files(trial.id, read_model_files(folder.best))
        else:
            logger.warning(f"{fault} Trial {trial.id} is trained again.")
            folder.drop_resume_files(trial.id)
            while results:
                folder.remove(f"{name}/{results.pop().name}")
            trial.discard(fault)
            folder.write_trial(trial)
    for path in (*folder.checkpoints(trial.id), *results):
        if fault := fault_of(path):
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
