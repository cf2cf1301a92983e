"""What a model says of a picture, and the same as a table's columns. Importing this imports no torch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from czsl_models.core.tagging_results import UNFAMILIAR_PERCENT

OTHER_COLUMNS = ("id", "path", "rank", "state", "object", "probability", "seen", "error")
# A batch is unlike the training set if it has so large a share of unfamiliar pictures, and that can hardly be chance.
UNLIKE_SHARE, CHANCE = 0.1, 0.001


@dataclass(frozen=True)
class Prediction:
    state: str | None  # None for an object that has no state in any row, and in a model with no attribute
    object: str
    probability: float  # among the candidates, at the saved bias and temperature
    seen: bool  # whether training showed this pair


@dataclass(frozen=True)
class Label:
    """The answer in one column."""

    name: str | None  # None if no row gives this attribute for the likeliest object
    probability: float  # the sum over the pairs that hold it; zero with no name
    accepted: bool | None  # None if no precision was asked for


@dataclass(frozen=True)
class SetLabel(Label):
    """Its `name` joins the `names`, and is empty if there are none. The probability is of that whole set."""

    names: list[str] | None  # None where `name` is
    probabilities: dict[str, float]  # that each name holds
    accepted_names: list[str] | None  # those of `names` that pass their own threshold; None with no precision


@dataclass(frozen=True)
class Answer:
    predictions: list[Prediction]  # the best first. A model of sets alone has none
    labels: dict[str, Label]  # by header
    unfamiliar: bool | None  # None if the model cannot tell
    accepted: bool | None  # of the best pair; or if the model has no pairs, of all its labels together


def warn_of_unfamiliar_batch(unfamiliar: int, pictures: int) -> str | None:
    """Warn if far more of a batch's pictures are unfamiliar than the model was set for. Returns the warning, if any."""
    if not unfamiliar or unfamiliar < UNLIKE_SHARE * pictures:
        return None
    from scipy.special import bdtrc  # here, so that a usual batch is labelled without SciPy

    if bdtrc(unfamiliar - 1, pictures, UNFAMILIAR_PERCENT / 100) > CHANCE:
        return None
    warning = (
        f"{unfamiliar:,} of these {pictures:,} pictures ({unfamiliar / pictures:.0%}) are unfamiliar, against "
        f"{UNFAMILIAR_PERCENT}% of pictures like the training set. The promised accuracy and precision do not hold for "
        "this batch, even for its other pictures. Label some of them, and add them to the data."
    )
    logging.getLogger(__name__).warning(warning)
    return warning


def label_columns(headers: Sequence[str]) -> dict[str, type]:
    """The columns that a table gets for these labels, with their types. With no headers there are none."""
    columns: dict[str, type] = {"accepted": bool, "unfamiliar": bool} if headers else {}
    for name in headers:
        while {name, f"{name}_probability", f"{name}_accepted"} & {*OTHER_COLUMNS, *columns}:
            name += "_label"
        columns |= {name: str, f"{name}_probability": float, f"{name}_accepted": bool}
    return columns


def label_cells(answer: Mapping[str, Any], headers: Sequence[str]) -> dict[str, Any]:
    """The values in those columns, from an `Answer` as a dictionary."""
    labels = (answer["labels"][header][key] for header in headers for key in ("name", "probability", "accepted"))
    return dict(zip(label_columns(headers), [answer["accepted"], answer["unfamiliar"], *labels], strict=False))
