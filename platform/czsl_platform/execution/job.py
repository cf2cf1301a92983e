"""What trainers and evaluators are given, wherever they run. Importing this imports neither torch nor Ray."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from czsl_models.core.memory import ADVICE, is_out_of_memory
from czsl_models.core.model_config import ModelConfig
from czsl_models.core.results import SelectionMetric
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import SPLITS, Dataset, SplitName
from czsl_models.data.images import Resize
from czsl_models.errors import DivergedError, InputError, RunError
from czsl_models.io.files import Files
from czsl_platform.cluster.placement import Placement
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.records import Params, Status

if TYPE_CHECKING:
    from czsl_models.core.model import Primitives


@dataclass(frozen=True)
class Job:
    """What all trials of a run share."""

    settings: Settings
    metric: SelectionMetric
    dataset: Dataset
    names: "Primitives | None"  # word vectors to judge feasibility by, in place of each model's own
    placement: Placement
    fetchers: Mapping[SplitName, Callable[[Resize], None]]  # on Ray, each brings a split's pictures to its node
    planned: Mapping[int, Settings] = field(default_factory=dict)  # of each trial, if they are known beforehand
    folds: Mapping[int, Dataset] = field(default_factory=dict)  # of each trial, in place of the dataset

    @property
    def models(self) -> list[ModelConfig]:
        return [settings.model for settings in (self.settings, *self.planned.values())]

    def settings_of(self, trial: int) -> Settings:
        return self.planned.get(trial, self.settings)

    def dataset_of(self, trial: int) -> Dataset:
        return self.folds.get(trial, self.dataset)

    def without_test(self) -> Self:
        """For training, so that no trial is given its test split."""
        fetchers = {name: self.fetchers[name] for name in SPLITS[:2] if name in self.fetchers}
        folds = {trial: _without_test(fold) for trial, fold in self.folds.items()}
        return replace(self, dataset=_without_test(self.dataset), fetchers=fetchers, folds=folds)

    def fetch_pictures(self, resize: Resize) -> None:
        for fetch in self.fetchers.values():
            fetch(resize)


def _without_test(dataset: Dataset) -> Dataset:
    return replace(dataset, splits={name: split for name, split in dataset.splits.items() if name != "test"})


@dataclass(frozen=True)
class Assignment:
    """One trial to train, from its checkpoints if it has any."""

    trial: int
    settings: Params  # these override the job's
    recorded: int  # epochs that the driver has already
    checkpoints: Files

    @classmethod
    def read(cls, folder: RunFolder, trial: int, settings: Params) -> Self:
        files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in folder.checkpoints(trial)}
        return cls(trial, settings, len(folder.read_trial(trial).history), files)


@dataclass(frozen=True)
class Failure:
    """Why a trial could not go on."""

    status: Status
    error: str
    traceback: str
    is_bug: bool = False  # an exception that czsl cannot explain, so its traceback is what the user needs
    may_fit_with_less: bool = False  # it ran out of memory, and settings that need less are yet to be tried

    @classmethod
    def of(cls, error: BaseException) -> Self:
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, InputError | RunError):
            return cls("diverged" if isinstance(error, DivergedError) else "failed", str(error), trace)
        if is_out_of_memory(error):
            return cls("failed", f"it ran out of memory. {ADVICE}", trace, may_fit_with_less=True)
        first_line = str(error).strip().partition("\n")[0]
        return cls("failed", f"{type(error).__name__}: {first_line}", trace, is_bug=True)
