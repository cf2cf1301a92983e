"""What a run is asked to do."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from czsl_models.config import Config, flatten
from czsl_models.core.results import DEFAULT_METRIC, SelectionMetric
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.errors import suggest
from czsl_models.io.uris import without_credentials
from czsl_platform.runs.records import Kind, Params

EXPERIMENT = "czsl"
SAMPLERS = ("tpe", "random", "grid")
PYTHON_SAMPLER = "python:"  # with its class's name, this stands for a sampler that was passed as an object
Scheduler = Literal["asha", "median", "none"]


class ClusterConfig(Config):
    """Where the work runs, and the size of a worker."""

    in_process: bool = False
    """Train in this process, with one worker and no Ray, so that print and breakpoint() work."""
    workers: int = Field(default=1, ge=1)
    """Processes that train each model together, by DDP."""
    gpus_per_worker: Literal["auto"] | float = "auto"
    """0, 1 or a fraction of one GPU; auto is 1 if the cluster has GPUs, else 0."""
    cpus_per_worker: Annotated[int, Field(ge=1)] | None = None
    """None is an equal share of the cores: up to 4 beside a GPU, and otherwise up to 8."""
    address: str | None = None
    """The Ray cluster to join. None is RAY_ADDRESS if that is set, and otherwise a private local cluster."""
    dashboard: bool = False
    """Serve Ray's dashboard for a local cluster, and print its address."""

    @field_validator("gpus_per_worker")
    @classmethod
    def _whole_or_fraction(cls, gpus: str | float) -> str | float:
        if not isinstance(gpus, str) and not (gpus in (0, 1) or 0.01 <= gpus < 1):
            raise ValueError(
                f"must be auto, 0, 1 or a fraction from 0.01, not {gpus:g}. For more GPUs, raise --workers."
            )
        return gpus

    @model_validator(mode="after")
    def _in_process_has_no_ray(self) -> Self:
        needing_ray = {
            f"--workers {self.workers}": self.workers > 1,
            "--address": self.address,
            "--dashboard": self.dashboard,
        }
        flags = [flag for flag, is_given in needing_ray.items() if is_given]
        if self.in_process and flags:
            raise ValueError(f"--in-process has one worker and no Ray, so it cannot go with {' or '.join(flags)}")
        return self

    @property
    def most_at_once(self) -> int | None:
        """The most tasks that a pool of workers runs at once. None is as many as fit."""
        return None


class RecordedConfig(ClusterConfig, Settings):
    """What an experiment's config shares with a fit's."""

    data: str
    out: Path | None = None
    """The run's folder, which must be new or empty, or hold the study to carry on. None is runs/MODEL-DATA-TIME."""
    storage: str | None = None
    """A URI such as s3://BUCKET/runs, or a shared folder, for a copy of the run that any machine can resume."""
    experiment: str = Field(default=EXPERIMENT, min_length=1, max_length=250)
    """The MLflow experiment that gets the run."""
    tracking_uri: str | None = None
    """Where MLflow records the run. None is MLFLOW_TRACKING_URI, or else mlflow.db beside the run's folder."""

    @property
    def settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in Settings.model_fields})

    def record(self) -> dict[str, Any]:
        """The options to store. Those that say where the run was are left out, since they may hold a password."""
        where = {"out", "storage", "address", "tracking_uri", "in_process", "dashboard"}
        return self.model_dump(mode="json", exclude=where) | {"data": without_credentials(self.data)}


class RunConfig(DataConfig, RecordedConfig):
    metric: str = str(DEFAULT_METRIC)
    """The validation figure that selects epochs, trials and the winner, as [WORLD/]KEY: for example hm or open/auc."""
    word_vectors: Path | None = None
    """A GloVe or fastText text file by which to judge which pairs are feasible. None uses the model's own features."""

    @field_validator("metric")
    @classmethod
    def _normalise_metric(cls, metric: str) -> str:
        return str(SelectionMetric.parse(metric))

    @property
    def selection_metric(self) -> SelectionMetric:
        return SelectionMetric.parse(self.metric)


class _ManyTrialsConfig(RunConfig):
    concurrent_trials: Annotated[int, Field(ge=1)] | None = None
    """None is as many as fit. With 1, the seed fixes a whole sweep."""

    @property
    def most_at_once(self) -> int | None:
        return self.concurrent_trials


class StudyConfig(_ManyTrialsConfig):
    seeds: int = Field(default=3, ge=1, le=1000)
    """Train each row with this many seeds, counting from --seed."""


class FoldsConfig(StudyConfig):
    folds: Annotated[int, Field(ge=3)] | None = None
    """Cross-validate over held-out pairs in this many folds, in place of the data's split. --seeds is then 1."""


class ModelsConfig(RecordedConfig):
    models: dict[str, Params] = Field(default_factory=dict)
    """For each model, the settings in which it differs from the others, by dotted name."""

    @field_validator("models", mode="before")
    @classmethod
    def _by_dotted_name(cls, models: Any) -> Any:
        is_nested = isinstance(models, Mapping) and all(isinstance(settings, Mapping) for settings in models.values())
        return {name: flatten(settings) for name, settings in models.items()} if is_nested else models


class ComparisonConfig(FoldsConfig, ModelsConfig):
    pass


class AblationConfig(FoldsConfig):
    vary: tuple[str, ...] = ()
    """Settings to vary, each as KEY=A,B,C. Every combination is a row."""


class SweepConfig(_ManyTrialsConfig):
    trials: int = Field(default=4, ge=1)
    """Configurations to try. The first has the given values and the defaults. A grid has all its combinations."""
    top: int = Field(default=2, ge=1)
    """How many of the best trials are tuned again on validation and then scored on test."""
    search: tuple[str, ...] = ()
    """Settings to add to the search, or to search otherwise: KEY=A,B,C or KEY=LOW:HIGH or KEY=LOW:HIGH:log. Values
    that hold a comma go in a JSON list."""
    sampler: str = "tpe"
    """How Optuna proposes settings: tpe, random, or grid for every combination of the listed values."""
    scheduler: Scheduler = "asha"
    """The rule that stops weak trials early."""
    grace_epochs: Annotated[int, Field(ge=1)] | None = None
    """The scheduler stops no trial before this epoch. None is a fifth of --epochs, and at least 1."""
    time_budget: Annotated[float, Field(gt=0)] | None = None
    """Seconds after which no trial starts, and running ones pause at the end of their epoch until a resume."""

    @field_validator("sampler")
    @classmethod
    def _known_sampler(cls, sampler: str) -> str:
        if sampler not in SAMPLERS and not sampler.startswith(PYTHON_SAMPLER):
            raise ValueError(f"there is no sampler {sampler!r}. {suggest(sampler, SAMPLERS)}")
        return sampler


CONFIGS: dict[Kind, type[RunConfig]] = {
    "sweep": SweepConfig,
    "train": RunConfig,
    "ablate": AblationConfig,
    "reproduce": StudyConfig,
    "compare": ComparisonConfig,
}
