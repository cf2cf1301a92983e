"""What a run's JSON files hold. `docs/formats.md` describes each. A key with a default may be absent from a file."""

from typing import Annotated, Literal

from pydantic import Field

from czsl_models.core.results import DEFAULT_METRIC, Epoch, Record, Results, Scale
from czsl_models.core.space import Value
from czsl_models.data.dataset import World
from czsl_platform.runs.info import DataInfo

Params = dict[str, Value]  # settings by dotted name
Status = Literal["running", "completed", "stopped", "diverged", "failed", "interrupted"]


class TrialSummary(Record):
    id: int
    params: Params
    status: Status
    epochs: int
    best_epoch: int | None
    val_auc: float | None  # the closed world's `auc_exact` at the best epoch
    score: float | None = None  # the selection metric at the best epoch
    error: str | None


class StoredTrial(TrialSummary):
    """`trials/N/trial.json`."""

    planned_epochs: int
    history: list[Epoch]
    progress: float
    mlflow_run_id: str | None


class MlflowRun(Record):
    tracking_uri: str
    experiment_id: str
    run_id: str


class Result(Record):
    """A model after it was tuned on validation."""

    params: Params  # every searched setting, as the model now has it
    val: Results
    test: Results


class Summary(Record):
    """The part of `summary.json` that every run has."""

    folder: str
    storage: str | None = None
    model: str
    data: DataInfo
    versions: dict[str, str]
    metric: str = str(DEFAULT_METRIC)
    mlflow: MlflowRun
    gda: Result | None = None  # the baseline, on the same backbone and pictures


class BackboneNote(Record):
    name: str
    note: str  # a caution that goes wherever results are shown


class Backbone(BackboneNote):
    fingerprint: str
    architecture: str = ""
    size: int
    mean: list[float]
    std: list[float]


class TrialResult(Result):
    trial: int


class SweepSummary(Summary):
    backbone: Backbone
    best: TrialResult
    top: list[TrialResult]  # the winner first
    untrained: Result
    trials: list[TrialSummary]
    seconds: float


class SeedResult(Record):
    """A study's `trials/N/results.json`."""

    val: Results
    test: Results
    test_probability: Results


class Spread(Record):
    """A figure over seeds."""

    mean: float
    sd: float | None = None  # the sample standard deviation; None for one seed


class WorldSpreads(Record, extra="allow"):
    """Each metric of one world under its name."""

    __pydantic_extra__: dict[str, Spread] = Field(init=False)
    at_saved_bias: dict[str, Spread] = Field(default_factory=dict, exclude_if=lambda spreads: not spreads)

    @property
    def metrics(self) -> dict[str, Spread]:
        return self.__pydantic_extra__


Spreads = Annotated[dict[World, WorldSpreads], Field(default_factory=dict, exclude_if=lambda worlds: not worlds)]


class StudyRow(Record):
    """A row with no finished trial has no figures."""

    label: str
    params: Params
    trials: list[int]
    val: Spreads
    test: Spreads
    test_probability: Spreads


class Comparison(Record):
    """What a study's table shows beside its rows."""

    scales: list[Scale] = Field(default=["log"])
    published: dict[World, dict[str, float]] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)


class StudySummary(Comparison, Summary):
    study: str
    backbones: list[BackboneNote]
    seeds: list[int]
    rows: list[StudyRow]
