"""What training and evaluation measure, as records. All figures are in percent. Importing this imports no torch."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from czsl_models.data.dataset import WORLDS, SplitName, World
from czsl_models.errors import InputError, suggest

Scale = Literal["log", "probability"]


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
    seen: float
    unseen: float
    hm: float


class Evaluation(Metrics):
    """Metrics, with what they were measured on."""

    split: SplitName
    world: World
    scale: Scale
    at_saved_bias: Accuracy | None = Field(default=None, exclude_if=lambda accuracy: accuracy is None)


Results = dict[World, Evaluation]


class Epoch(Record):
    number: int  # from 1
    losses: dict[str, float]
    val: Metrics  # closed world
    score: float  # the run's `SelectionMetric` on validation
    seconds: float

    @model_validator(mode="before")
    @classmethod
    def _default_score(cls, values: Any) -> Any:
        """Epochs that were stored without a score were selected by the closed world's `auc_exact`."""
        if isinstance(values, dict) and "score" not in values:
            return values | {"score": values["val"]["auc_exact"]}
        return values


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
