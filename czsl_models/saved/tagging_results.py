"""What folds of pictures decide for a model that is to be shipped, and what they say of it. Rates are in percent."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from pydantic import Field, PositiveFloat, computed_field

from czsl_models.core.results import Bin, Interval, Record
from czsl_models.data.label_table import ColumnInfo, ColumnKind

LEAST_NEW_SHARE = 0.1
UNFAMILIAR_PERCENT = 2  # of the held-out pictures
PRECISIONS = (80, 90, 95, 99)  # for which a fit says how many answers will be accepted


class Roles(NamedTuple):
    """The part that each column plays, by its position. Each attribute forms pairs with the object."""

    attributes: tuple[int, ...]
    object: int | None  # the last column that has one value a picture
    sets: tuple[int, ...]

    @classmethod
    def of(cls, columns: Sequence[ColumnInfo]) -> Self:
        sets = tuple(number for number, column in enumerate(columns) if column.kind == "set")
        others = tuple(number for number in range(len(columns)) if number not in sets)
        return cls(others[:-1], others[-1] if others else None, sets)

    @property
    def states(self) -> tuple[int | None, ...]:
        """For each model that is trained, the column of its states. With no attribute, one model has none."""
        return self.attributes or (None,)

    @property
    def overall(self) -> tuple[int, ...]:
        """The columns of the overall answer: the first attribute and the object, or else all of them."""
        if self.object is None:
            return self.sets
        return (self.attributes[0], self.object) if self.attributes else tuple(sorted((self.object, *self.sets)))


class Calibration(Record):
    """How one attribute's scores become probabilities. With these defaults, they are left as they are."""

    temperature: PositiveFloat = 1.0
    prior_scale: float = 0.0  # what a unit of the log prior is worth in the model's scores
    prior_weights: tuple[float, float, float] = (0, 0, 0)  # of the state's count, the object's, and the pair's
    unseen_bonus: float = 0.0  # which makes up for the model's own preference for seen pairs
    new_share: float = Field(default=0.0, ge=0, le=1)  # of pictures that show an unseen pair
    least_share: float = LEAST_NEW_SHARE  # its floor, which is lowered where it would invent answers
    vote: float = 1.0  # among several attributes, how much this one counts in naming the object

    def share_among(self, unseen: float) -> float:
        """The share of new pairs that the prior expects, if the share `unseen` of the candidates has no picture.

        It is `new_share`, raised to the floor `least_share`. The floor is never above `unseen`.
        """
        return max(self.new_share, min(self.least_share, unseen))


class SetCalibration(Record):
    """How the scores of a set's names become probabilities. Only a set with few names has the two matrices."""

    penalty: float  # of the ridge regression that gives the scores
    slope: float
    biases: list[float]  # [names]
    mixing: list[list[float]] | None = None  # [names, names]: what each name's score says of the others
    interactions: list[list[float]] | None = None  # [names, names]: how readily two names occur together


class Threshold(Record):
    """What happens if the answers with at least this probability are accepted."""

    probability: float
    bound: float  # a lower confidence bound on their precision
    precision: float
    coverage: float  # their share of all pictures


def threshold_for(thresholds: list[Threshold], percent: float) -> Threshold | None:
    """The lowest of some rising thresholds that reaches a precision, or None."""
    return next((threshold for threshold in thresholds if threshold.bound >= percent), None)


class Rate(Record):
    value: float
    interval: Interval
    pictures: int
    commonest: float | None = None  # the accuracy of always giving the commonest answer
    commonest_answer: str | None = None
    beats_commonest: bool | None = None  # whether the paired interval of the difference lies above zero


class Accuracies(Record):
    """How often a model's answers are right: on held-out pictures, or on later ones. None where none tell."""

    overall: list[str] = Field(default_factory=list)  # the headers that must all be right in the next three figures
    all: float | None = None
    seen: float | None = None  # on the pictures of pairs that training showed
    unseen: float | None = None  # on those whose two names training showed, but not together
    interval: dict[str, Interval | None] = Field(default=dict.fromkeys(("all", "seen", "unseen")))
    commonest: dict[str, float | None] = Field(default=dict.fromkeys(("all", "seen")))  # as in a `Rate`
    beats_commonest: bool | None = None  # of `all`
    labels: dict[str, Rate | None] = Field(default_factory=dict)  # by header
    with_pair: float | None = None  # the share of pictures that have every label of `overall`
    new_pairs: float | None = None  # the share of those that are of an unseen pair. None if the model has no pairs
    new_names: float | None = None  # the share of pictures that have a name which training lacked
    new_share: float | None = None  # the share of new pairs that the model is set for
    pairs_held_out: bool = False  # whether folds of pairs made up for too few new ones
    shots: int | None = None  # pictures that look like shots of one thing
    things: int | None = None  # that those show
    chosen: int | None = None  # pictures that a model chose to have labelled. No figure rests on them
    labels_needed: int | None = None  # further ones, drawn at random, if a lack of them left no promise


class Rules(Record):
    """All that a shipped model answers by, beside its weights."""

    columns: list[ColumnInfo]
    calibrations: list[Calibration]  # for each of `Roles.states`
    sets: list[SetCalibration] = Field(default_factory=list)  # for each of `Roles.sets`
    thresholds: list[list[Threshold]]  # for each column, and last for the overall answer
    name_thresholds: list[list[list[Threshold]]] = Field(default_factory=list)  # for each set, and each of its names
    least_cosine: float | None = None  # with the nearest reference, for a familiar picture
    expected: Accuracies | None = None  # what was promised; None if a release that stored no promise made the model
    table_options: dict[str, Any] = Field(default_factory=dict)  # the flags by which its table was read

    @computed_field  # type: ignore[prop-decorator]
    @property
    def headers(self) -> list[str]:
        return [column.header for column in self.columns]


class Shots(Record):
    """`shots.json`: the pictures that look like shots of one thing."""

    things: list[list[str]]  # the digests of each thing's pictures

    @property
    def pictures(self) -> int:
        return sum(map(len, self.things))


NO_SHOTS = Shots(things=[])


class NameResult(Record):
    name: str
    pictures: int
    accuracy: float  # its recall: the share of the pictures with this name that got it
    precision: float | None  # of the answers that give it; None if none does


class Confusion(Record):
    label: str
    answer: str
    pictures: int


class ScaleErrors(Record):
    """How far the answers in an ordered column are from the labels, and which way. Of all its answers."""

    too_low: float
    too_high: float
    within_one_step: float
    mean_steps: float


class LabelResult(Record):
    header: str
    kind: ColumnKind = "one"
    accuracy: Rate | None
    names: list[NameResult]  # those with the most errors first
    confusions: list[Confusion]  # the commonest
    scale: ScaleErrors | None = None  # of an ordered column


class Suggestion(Record):
    """A pair, or with no `state` a name, of which more pictures would help."""

    state: str
    object: str
    reason: str
    column: str = "state"
    pictures: int | None = None
    gain: float | None = None  # the errors that they should remove, in 1,000 later pictures


class Suspect(Record):
    """A label that may be wrong. `state` is of the most doubtful column but the object's, and may be empty."""

    path: str
    state: str
    object: str
    suggested_state: str
    suggested_object: str
    margin: float  # how far the suggestion's log probability is above the label's
    column: str = ""  # the header of the most doubtful label


class Neighbour(Record):
    path: str
    label: str


class Mistake(Record):
    """A wrong answer for a held-out picture."""

    path: str
    column: str
    label: str
    answer: str
    probability: float
    nearest: list[Neighbour]  # of the pictures that its fold trained on


class GrowthPoint(Record):
    """The accuracy of the overall answer, for a model that trained on so many labels."""

    labels: int
    accuracy: float
    interval: Interval


class Advice(Record):
    """What the held-out pictures show, beyond the accuracies."""

    labels: list[LabelResult] = Field(default_factory=list)
    photograph_next: list[Suggestion] = Field(default_factory=list)
    suspects: list[Suspect] = Field(default_factory=list)
    mistakes: list[Mistake] = Field(default_factory=list)  # the surest first
    reliability: list[Bin] = Field(default_factory=list)  # of the overall answer
    growth: list[GrowthPoint] = Field(default_factory=list)  # the last is the promise. Empty for a model that trains
