"""What a run's JSON files hold. `docs/formats.md` describes each. A key with a default may be absent from a file."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from czsl_models.core.results import (
    DEFAULT_METRIC,
    Bin,
    Count,
    Counts,
    Difference,
    Epoch,
    Interval,
    Record,
    Refit,
    Results,
    Scale,
)
from czsl_models.core.space import Value
from czsl_models.data.dataset import SplitName, World
from czsl_platform.runs.audit import Suspect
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


class Standing(Difference):
    """How far a model is behind the best, on validation and by the run's metric."""

    verdict: Literal["best", "level", "behind", "ahead", "unknown"]  # only a baseline can be ahead
    test: Difference | None = None  # in a study, the same on test, which decides nothing


class Result(Record):
    """A model after it was tuned on validation."""

    params: Params  # every searched setting, as the model now has it
    val: Results
    test: Results
    default_world: World = "feasible"  # of its predictions
    temperature: float = 1.0
    seen_temperature: float | None = None
    behind_best: Standing | None = None


class Summary(Record):
    """The part of `summary.json` that every run has."""

    folder: str
    storage: str | None = None
    model: str
    data: DataInfo
    versions: dict[str, str]
    metric: str = str(DEFAULT_METRIC)
    mlflow: MlflowRun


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
    gda: Result | None = None  # the baseline, on the same backbone and pictures
    trials: list[TrialSummary]
    seconds: float


class SeedResult(Result):
    """A study's `trials/N/results.json`."""

    params: Params = Field(default_factory=dict)
    test_probability: Results
    seconds: float = 0  # that the evaluation took


class Spread(Record):
    """A figure over seeds or folds."""

    mean: float
    sd: float | None = None  # the sample standard deviation; None for one seed


class Figure(NamedTuple):
    mean: float
    sd: float | None = None
    interval: Interval | None = None


class Figures(Counts, extra="allow"):
    """Each metric of one world under its name: as a `Spread` in an ablation or a reproduction, and else as a number."""

    __pydantic_extra__: dict[str, Spread | float] = Field(init=False)
    topk: Count = None
    interval: dict[str, Interval | None] = Field(default_factory=dict)
    at_saved_bias: "Figures | None" = Field(default=None, exclude_if=lambda figures: figures is None)

    def figure(self, key: str) -> Figure | None:
        if (value := self.__pydantic_extra__.get(key)) is None:
            return None
        mean, sd = (value.mean, value.sd) if isinstance(value, Spread) else (value, None)
        return Figure(mean, sd, self.interval.get(key))

    @property
    def metrics(self) -> dict[str, Figure]:
        return {key: figure for key in self.__pydantic_extra__ if (figure := self.figure(key))}


Worlds = Annotated[dict[World, Figures], Field(default_factory=dict, exclude_if=lambda worlds: not worlds)]


class Row(Record):
    """A line of a table of results: the means over some trials. With no finished trial, it has no figures."""

    label: str
    params: Params
    trials: list[int]
    val: Worlds
    test: Worlds
    test_probability: Worlds
    predict: Figures | None = None  # the test accuracies in each model's default world
    behind_best: Standing | None = None
    seconds: float | None = None  # of its trials' epochs and evaluations, in a comparison

    @classmethod
    def of(cls, label: str, result: Result) -> Self:
        def figures(results: Results) -> dict[World, Figures]:
            about = {"split", "world", "scale"}
            return {world: Figures(**each.model_dump(exclude=about)) for world, each in results.items()}

        val, test = figures(result.val), figures(result.test)
        return cls(
            label=label,
            params=result.params,
            trials=[result.trial] if isinstance(result, TrialResult) else [],
            val=val,
            test=test,
            test_probability={},
            predict=test[result.default_world].at_saved_bias,
            behind_best=result.behind_best,
        )


class Fold(Record):
    fingerprint: str
    pictures: dict[SplitName, int]
    left_out: int  # pictures whose pair is barred from their group's split


Published = dict[World, dict[str, float]]


class PaperFigures(Record):
    """What a reproduction's table shows beside its rows."""

    scales: list[Scale] = Field(default=["log"])
    published: Published = Field(default_factory=dict)  # of one recipe
    published_by_model: dict[str, Published] = Field(default_factory=dict, exclude_if=lambda rows: not rows)  # or more
    notes: list[str] = Field(default_factory=list)

    @property
    def published_rows(self) -> dict[str, Published]:
        """By label."""
        several = {f"{model}, published": row for model, row in self.published_by_model.items()}
        return {"published": self.published} if self.published else several


class Expected(Record):
    """The accuracy of a refitted model's predictions. None where the data is too small to tell."""

    seen: float | None
    unseen: float | None
    interval: dict[str, Interval | None]


class Accuracy(Record):
    value: float
    interval: Interval | None


class Weakness(Record):
    name: str
    accuracy: float
    pictures: int


class Suggestion(Record):
    state: str
    object: str
    reason: str


class Answer(Record):
    """What `czsl fit` says of its model, beside the expected accuracy."""

    pictures: int
    lacking_pairs: int  # combinations of its states and objects that the data has no picture of
    refit: Refit
    left_out: dict[str, str]  # why, by model
    weakest_states: list[Weakness]
    weakest_objects: list[Weakness]
    photograph_next: list[Suggestion]
    suspects: list[Suspect]
    seen_in_halves: Accuracy | None = None  # of the chosen model, trained on each half of the pictures in turn
    reliability: list[Bin]  # of the folds' seen test pictures


class StudySummary(PaperFigures, Summary):
    study: str
    backbones: list[BackboneNote]
    seeds: list[int]
    folds: list[Fold] = Field(default_factory=list)
    rows: list[Row]
    baseline: Row | None = None  # `gda`, on the backbone and pictures of the first row
    selected: Row | None = None  # over folds, the row that each fold's own validation chose
    expected: Expected | None = Field(default=None, exclude_if=lambda expected: expected is None)
    fit: Answer | None = Field(default=None, exclude_if=lambda answer: answer is None)
