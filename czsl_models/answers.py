"""What a model says of a picture, and the same as a table's columns. Importing this imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

OTHER_COLUMNS = ("id", "path", "rank", "state", "object", "probability", "seen", "error")


@dataclass(frozen=True)
class Prediction:
    state: str
    object: str
    probability: float  # among the candidates, at the saved bias and temperature
    seen: bool  # whether training showed this pair


@dataclass(frozen=True)
class Label:
    """The likeliest name in one column."""

    name: str
    probability: float  # the sum over the pairs that hold it
    accepted: bool | None  # None if no precision was asked for


@dataclass(frozen=True)
class Answer:
    predictions: list[Prediction]  # the best first
    labels: dict[str, Label]  # by header
    unfamiliar: bool | None  # None if the model cannot tell
    accepted: bool | None  # of the best pair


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
    labels = (value for header in headers for value in answer["labels"][header].values())
    return dict(zip(label_columns(headers), [answer["accepted"], answer["unfamiliar"], *labels], strict=False))
