"""What trainers and evaluators are given, wherever they run. Importing this imports neither torch nor Ray."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from czsl_models.core.results import SelectionMetric
from czsl_models.core.settings import Settings
from czsl_models.core.space import SearchSpace
from czsl_models.data.dataset import Dataset, Origin
from czsl_models.io.files import Files
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.records import Params

if TYPE_CHECKING:
    from czsl_models.core.model import Primitives


@dataclass(frozen=True)
class Job:
    """What all trials of a run share."""

    settings: Settings
    metric: SelectionMetric
    space: SearchSpace
    datasets: Mapping[int | None, Dataset]  # by fold; None is the run's own data
    names: "Primitives | None" = None  # word vectors to judge feasibility by, in place of each model's own
    variants: list[Settings] = field(default_factory=list)  # they bring the classes of a user's models to each worker

    def without_test(self) -> Self:
        """For training, so that no trial is given a test picture's label."""
        datasets = {fold: _without_test(data) for fold, data in self.datasets.items()}
        if len(datasets) > 1:  # with folds, the run's own data has every picture in train
            del datasets[None]
        return replace(self, datasets=datasets)

    def with_origin(self, origin: Origin | None) -> Self:
        """For workers on other machines, which reach the pictures and the driver's store through `origin`."""
        datasets = {fold: _with_origin(data, origin) for fold, data in self.datasets.items()}
        return replace(self, datasets=datasets)


def _with_origin(dataset: Dataset, origin: Origin | None) -> Dataset:
    return replace(dataset, splits={name: replace(split, origin=origin) for name, split in dataset.splits.items()})


def _without_test(dataset: Dataset) -> Dataset:
    return replace(dataset, splits={name: split for name, split in dataset.splits.items() if name != "test"})


@dataclass(frozen=True)
class Assignment:
    """One trial to train, from its checkpoints if it has any."""

    trial: int
    fold: int | None
    settings: Params  # these override the job's
    recorded_epochs: int  # the driver has these already, so they are not reported again
    checkpoints: Files

    @classmethod
    def read(cls, folder: RunFolder, trial_id: int, settings: Params) -> Self:
        trial = folder.read_trial(trial_id)
        files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in folder.checkpoints(trial_id)}
        return cls(trial_id, trial.spec.fold, settings, len(trial.history), files)
