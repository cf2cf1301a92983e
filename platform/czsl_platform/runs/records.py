"""What a run's JSON files hold. `docs/formats.md` describes each."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field

from czsl_models.core.results import (
    Bin,
    Count,
    Counts,
    Difference,
    Epoch,
    Interval,
    Jackknife,
    Record,
    Refit,
    Results,
    Scale,
)
from czsl_models.core.space import Value
from czsl_models.data.dataset import Pair, SplitName, World
from czsl_models.saved.tagging_results import Accuracies, Advice, Suspect, Threshold

Params = dict[str, Value]  # settings by dotted name
Status = Literal["running", "completed", "stopped", "diverged", "failed", "interrupted"]
Kind = Literal["train", "sweep", "compare", "ablate", "reproduce"]  # the command that began an experiment
SEARCHES: tuple[Kind, ...] = ("train", "sweep")  # Optuna proposes their trials, and one wins
Fingerprints = dict[str, str | list[str] | None]  # of a run's data, folds, backbones and word vectors
INPUTS = ("backbone", "pictures.size", "pictures.crop", "pictures.resample")  # the settings of what a model sees
OMITTED_IF_NONE = Field(exclude_if=lambda value: value is None)


def differing_inputs(rows: Sequence[Params]) -> list[Params]:
    """For each row's settings, those of its `INPUTS` that are not the same in all rows."""
    differing = [key for key in INPUTS if len({row.get(key) for row in rows}) > 1]
    return [{key: row[key] for key in differing if key in row} for row in rows]


class StoredSpec(Record):
    """`spec.json`. It can be read without importing the run's model."""

    kind: Kind | Literal["fit"]
    subject: str
    config: dict[str, Any]
    rows: dict[str, Params]
    fingerprints: Fingerprints


class DataInfo(Record):
    name: str
    synthetic: bool
    fingerprint: str


class RunInfo(Record):
    """`run.json`: the run's id and history, and where its data and records are."""

    data: DataInfo
    versions: dict[str, str]
    earlier_versions: list[dict[str, str]] = Field(default_factory=list)
    folder: str  # where the run was when this was written
    id: str = ""
    commands: list[str] = Field(default_factory=list)
    source: str | None = None  # where its data is
    storage: str | None = None
    tracking_uri: str | None = None
    copied_from: str | None = None  # the id of the run whose folder this began as a copy of
    digests: dict[str, str] = Field(default_factory=dict)  # SHA-256, by name, of files that have no checksum in them


class TrialSpec(Record):
    id: int
    row: str  # the label of its row in the run's spec
    fold: int | None  # None is the data's own split
    seed: int
    params: Params  # the settings in which it differs from the run's


class TrialSummary(TrialSpec):
    status: Status
    epochs: int
    best_epoch: int | None
    val_auc: float | None  # the closed world's `auc_exact` at the best epoch
    score: float | None  # the selection metric at the best epoch
    error: str | None

    @property
    def spec(self) -> TrialSpec:
        return TrialSpec.model_validate(dict(self))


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
    test: Difference | None = None  # the same gap on test, which decides nothing


class Result(Record):
    """A model after it was tuned on validation."""

    params: Params  # every searched setting, as the model now has it
    val: Results
    test: Results
    default_world: World  # of its predictions
    temperature: float
    trainable_parameters: int | None = None
    behind_best: Standing | None = None


class BackboneNote(Record):
    name: str
    note: str  # a caution that goes wherever results are shown


class BackboneRecord(BackboneNote):
    fingerprint: str
    architecture: str = ""
    size: int
    mean: list[float]
    std: list[float]
    resample: str = "bicubic"


class TrialResult(Result):
    trial: int


class StoredResult(Result):
    """`trials/N/results.json`."""

    test_probability: Results
    ruled_out: list[Pair] = Field(default_factory=list)  # pairs that have pictures, and that its default world lacks
    seconds: float  # that the evaluation took


Part = Literal["val", "test", "test_probability"]


class Jackknives(Record):
    """`trials/N/jackknife.json`: each figure, and the same without each pair, from which its interval follows."""

    val: dict[World, Jackknife]
    test: dict[World, Jackknife]
    test_probability: dict[World, Jackknife]
    default_world: World
    reliability: dict[str, list[Bin]] = Field(default_factory=dict)  # on test, of `all` pictures
    predictions_sha256: str = ""

    def of(self, part: Part, world: World | None) -> Jackknife:
        """A `world` of None is the model's default world."""
        worlds: dict[World, Jackknife] = getattr(self, part)
        return worlds[world or self.default_world]


class Spread(Record):
    """A figure over seeds or folds."""

    mean: float
    sd: float | None = None  # the sample standard deviation; None for one seed


class Figure(NamedTuple):
    mean: float
    sd: float | None = None
    interval: Interval | None = None


class Figures(Counts, extra="allow"):
    """One world's metrics by name. Each is a `Spread` in an ablation or a reproduction, and otherwise a number."""

    __pydantic_extra__: dict[str, Spread | float] = Field(init=False)
    topk: Count = None
    interval: dict[str, Interval | None] = Field(default_factory=dict)
    at_saved_bias: "Figures | None" = Field(default=None, exclude_if=lambda figures: figures is None)

    def figure(self, key: str) -> Figure | None:
        value = self.__pydantic_extra__.get(key)
        if value is None:
            return None
        mean, sd = (value.mean, value.sd) if isinstance(value, Spread) else (value, None)
        return Figure(mean, sd, self.interval.get(key))

    @property
    def metrics(self) -> dict[str, Figure]:
        figures = {key: self.figure(key) for key in self.__pydantic_extra__}
        return {key: figure for key, figure in figures.items() if figure}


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
    trainable_parameters: int | None = None
    peak_gb: float | None = None  # the highest of its trials' epochs

    def labelled(self, label: str) -> Self:
        return self.model_copy(update={"label": label})

    @classmethod
    def of(cls, label: str, result: Result) -> Self:
        """The row of one model."""

        def figures(results: Results) -> dict[World, Figures]:
            about = {"split", "world", "scale"}
            return {world: Figures(**metrics.model_dump(exclude=about)) for world, metrics in results.items()}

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
            trainable_parameters=result.trainable_parameters,
        )


class Fold(Record):
    fingerprint: str
    pictures: dict[SplitName, int]
    left_out: int  # pictures whose pair is barred from their group's split


Published = dict[World, dict[str, float]]


class PaperComparison(Record):
    """What a reproduction's table shows beside its rows."""

    scales: list[Scale] = Field(default=["log"])
    published: Published = Field(default_factory=dict)  # if there is one recipe
    published_by_model: dict[str, Published] = Field(default_factory=dict, exclude_if=lambda rows: not rows)
    notes: list[str] = Field(default_factory=list)

    @property
    def published_rows(self) -> dict[str, Published]:
        several = {f"{model}, published": row for model, row in self.published_by_model.items()}
        return {"published": self.published} if self.published else several


class Place(Record):
    path: str
    state: str
    object: str
    group: str
    split: SplitName | None


class NearCopy(Record):
    first: Place
    second: Place
    similarity: float


class AuditSummary(Record):
    data: str
    pictures: int
    suspects: list[Suspect]
    near_copies: list[NearCopy]


class RunSummary(Record, extra="allow"):
    """What `summary.json` has for any run."""

    kind: Kind | Literal["fit"]
    model: str
    folder: str
    storage: str | None
    data: DataInfo
    versions: dict[str, str]
    mlflow: MlflowRun
    backbones: list[BackboneNote]
    seconds: float | None = None
    trials: list[TrialSummary] = Field(default_factory=list)  # a fit has none
    rows: list[Row]  # a search has one, its winner. A fit's are its models, with their settings and no figures
    baselines: list[Row] = Field(default_factory=list)  # on the backbone and pictures of the first row


class Summary(RunSummary, PaperComparison):
    """An experiment's `summary.json`. A search also has each baseline's `Result` under the baseline's name."""

    kind: Kind
    study: str  # the run's title
    metric: str
    seeds: list[int]
    folds: list[Fold]
    baseline: Row | None = None  # the first of a study's baselines
    selected: Row | None = None  # over folds, the row that each fold's own validation chose

    # A search has these.
    best: Annotated[TrialResult | None, OMITTED_IF_NONE] = None
    top: Annotated[list[TrialResult] | None, OMITTED_IF_NONE] = None  # the winner first
    untrained: Annotated[Result | None, OMITTED_IF_NONE] = None
    backbone: Annotated[BackboneRecord | None, OMITTED_IF_NONE] = None


class Acceptance(Record):
    """How many answers can be accepted, in percent, by precision."""

    header: str | None  # None is the overall answer
    coverage: dict[str, float]
    thresholds: list[Threshold]


class Contender(Record):
    """A model's overall accuracy over the folds of pictures, which is what it would promise."""

    model: str
    accuracy: float
    behind_best: Standing


class Weakness(Record):
    name: str
    accuracy: float
    pictures: int


class FitResults(Advice, extra="allow"):
    """What `czsl fit` says of its model, beside the expected accuracy."""

    pictures: int
    lacking_pairs: int  # combinations of its states and objects that the data has no picture of
    refit: Refit
    left_out: dict[str, str]  # why, by model
    models: list[Contender] = Field(default_factory=list)
    accepted: list[Acceptance] = Field(default_factory=list)
    weakest_states: list[Weakness] = Field(default_factory=list)  # in the first column
    weakest_objects: list[Weakness] = Field(default_factory=list)  # in the last


class FitSummary(RunSummary):
    """A fit's `summary.json`. Its `model` is the one that was chosen."""

    kind: Literal["fit"] = "fit"
    expected: Accuracies
    fit: FitResults
