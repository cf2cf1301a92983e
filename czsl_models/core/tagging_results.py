"""What folds of pictures decide for a model that is to be shipped, and what they say of it. Rates are in percent."""

from pydantic import Field, PositiveFloat

from czsl_models.core.results import Bin, Interval, Record
from czsl_models.core.space import Value

LEAST_NEW_SHARE = 0.1
UNFAMILIAR_PERCENT = 2  # of the held-out pictures
PRECISIONS = (80, 90, 95, 99)  # for which a fit says how many answers will be accepted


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
        """The share of new pairs, if so large a part of the candidates is unseen. The floor is no higher than that."""
        return max(self.new_share, min(self.least_share, unseen))


class Threshold(Record):
    """What happens if the answers with at least this probability are accepted."""

    probability: float
    bound: float  # a lower confidence bound on their precision
    precision: float
    coverage: float  # their share of all pictures


def threshold_for(thresholds: list[Threshold], percent: float) -> Threshold | None:
    """The lowest that reaches a precision, if any does. `thresholds` rise."""
    return next((each for each in thresholds if each.bound >= percent), None)


class Rules(Record):
    """All that a shipped model answers by, beside its weights."""

    headers: list[str]  # of the attributes, and last of the object
    calibrations: list[Calibration]  # for each attribute
    thresholds: list[list[Threshold]]  # for each header, and last for the pair
    least_cosine: float | None = None  # with the nearest reference, for a familiar picture


class Rate(Record):
    value: float
    interval: Interval
    pictures: int
    commonest: float | None = None  # the accuracy of always giving the commonest answer
    commonest_answer: str | None = None
    beats_commonest: bool | None = None  # whether the paired interval of the difference lies above zero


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
    accuracy: float  # on the pictures that have this name
    precision: float | None  # of the answers that give it; None if none does


class Confusion(Record):
    label: str
    answer: str
    pictures: int


class LabelResult(Record):
    header: str
    accuracy: Rate | None
    names: list[NameResult]  # those with the most errors first
    confusions: list[Confusion]  # the commonest


class Suggestion(Record):
    """A pair of which more pictures would help."""

    state: str
    object: str
    reason: str
    column: str = "state"
    pictures: int | None = None
    gain: float | None = None  # the errors that they should remove, in 1,000 later pictures


class Suspect(Record):
    """A label that may be wrong."""

    path: str
    state: str
    object: str
    suggested_state: str
    suggested_object: str
    margin: float  # how far the suggestion's score is above the label's


class Forecast(Record):
    """How a model will do on the next pictures. A pair is of the first attribute and the object."""

    all: Rate | None
    seen: Rate | None
    unseen: Rate | None
    labels: list[LabelResult]
    new_pairs: float  # the share of held-out pictures whose names were known and whose pair was not
    with_pair: float  # the share that had both labels, which are those that tell a pair's figures
    new_names: float  # the share that had a name which training lacked
    new_share: float  # the share of new pairs that the model is set for
    pairs_held_out: bool  # whether folds of pairs made up for too few new ones
    reliability: list[Bin]


class CrossValidation(Record):
    """`validation/N.json`: one model's results over the folds of pictures."""

    params: dict[str, Value]  # the inference settings that they chose
    rules: Rules
    forecast: Forecast
    photograph_next: list[Suggestion]
    suspects: list[Suspect]
    hits: list[float]  # the weighted right pairs of each group, which add up to the promise
    weights: list[float]
