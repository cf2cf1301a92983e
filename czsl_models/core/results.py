"""What training and evaluation measure, as records. All figures are in percent. Importing this imports no torch."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from czsl_models.core.space import Value
from czsl_models.data.dataset import WORLDS, Pair, SplitName, World
from czsl_models.errors import InputError, suggest

Scale = Literal["log", "probability"]
Interval = tuple[float, float]  # 95%
Count = Annotated[int | None, Field(exclude_if=lambda count: count is None)]

SAVED = "at_saved_bias."  # in a jackknife, before the keys of `Accuracy`
NO_TEST = "It was trained on every picture, so it has no test of its own."


class Record(BaseModel):
    """Typed data that is stored as JSON. A later release may add keys, so unknown ones are ignored."""

    model_config = ConfigDict(frozen=True)


class Metrics(Record):
    auc: float  # these four and `bias` are over a sample of biases, as in published evaluators
    hm: float
    seen: float
    unseen: float
    auc_exact: float  # these two are over every bias
    hm_exact: float
    state_acc: float
    object_acc: float
    state_acc_unseen_bias: float  # these two are at a bias of 1000, as older papers print them
    object_acc_unseen_bias: float
    bias: float
    topk: int


class Accuracy(Record):
    """What a user of a model gets, at a bias that was fixed beforehand."""

    bias: float
    accuracy: float
    seen: float | None  # None if no picture is of that kind
    unseen: float | None
    hm: float | None
    interval: dict[str, Interval | None] = Field(default_factory=dict)


class Counts(Record):
    """How much was scored, where that is known."""

    pictures: Count = None
    seen_pairs: Count = None
    unseen_pairs: Count = None


class MeasuredMetrics(Counts, Metrics):
    """Metrics, with how sure they are."""

    interval: dict[str, Interval | None] = Field(default_factory=dict)


class Evaluation(MeasuredMetrics):
    """Metrics, with what they were measured on."""

    split: SplitName
    world: World
    scale: Scale
    at_saved_bias: Accuracy | None = Field(default=None, exclude_if=lambda accuracy: accuracy is None)


Results = dict[World, Evaluation]


class Jackknife(Record):
    """A model's figures on one split in one world, and the same with each pair's pictures left out."""

    pictures: int
    pairs: list[Pair]
    seen: list[bool]
    figures: dict[str, float]
    without: dict[str, list[float]]  # empty if the pairs are too few


class Difference(Record):
    """How far one model is ahead of another."""

    mean: float
    interval: Interval | None

    @property
    def is_clear(self) -> bool:
        """Whether the first is ahead beyond doubt."""
        return self.interval is not None and self.interval[0] > 0


class Bin(Record):
    """Pictures whose best pair has about the same probability."""

    confidence: float
    accuracy: float
    pictures: int


class Refit(Record):
    """What was chosen for a model that is then trained on every picture."""

    params: dict[str, Value]  # its epochs and inference settings
    bias: dict[World, float]
    temperature: float = 1.0


class Epoch(Record):
    number: int  # from 1
    losses: dict[str, float]
    val: Metrics  # closed world
    score: float  # the run's `SelectionMetric` on validation
    seconds: float
    peak_gb: float | None = None  # of one worker: torch's on a GPU, and the whole process's on a CPU under Linux


@dataclass(frozen=True)
class SelectionMetric:
    """The validation figure by which epochs, trials and the winner are selected. Higher is better."""

    world: World = "closed"
    key: str = "auc_exact"

    @classmethod
    def parse(cls, text: str) -> Self:
        """From [WORLD/]KEY."""
        world, _, key = (text if "/" in text else f"closed/{text}").partition("/")
        keys = [name for name in Metrics.model_fields if name not in ("bias", "topk")]
        if world not in WORLDS:
            raise InputError(f"there is no world {world!r}. {suggest(world, WORLDS)}")
        if key not in keys:
            raise InputError(f"there is no metric {key!r} to select by. {suggest(key, keys)}")
        return cls(world, key)

    def __str__(self) -> str:
        return f"{self.world}/{self.key}"

    def of(self, metrics: Metrics) -> float:
        """The figure, from the metrics of its world."""
        return float(getattr(metrics, self.key))


DEFAULT_METRIC = SelectionMetric()
