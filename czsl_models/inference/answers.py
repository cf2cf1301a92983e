"""What a model says of a picture, and the same as a table's columns. Importing this imports no torch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any, NamedTuple

from czsl_models.data.label_table import ColumnInfo
from czsl_models.saved.tagging_results import UNFAMILIAR_PERCENT, Roles

# The types in a table, by the keys of a `Prediction`, an `Answer`, a `Label` and a `SetLabel`.
PAIR_TYPES: dict[str, type] = {"state": str, "object": str, "probability": float, "seen": bool}
VERDICT_TYPES: dict[str, type] = {"accepted": bool, "unfamiliar": bool}
LABEL_TYPES: dict[str, type] = {"name": str, "probability": float, "accepted": bool}
SET_TYPES: dict[str, type] = LABEL_TYPES | {"names": list, "accepted_names": list, "probabilities": dict}
DTYPES = {str: "string", float: "float64", bool: "boolean", list: "object", dict: "object"}
# A batch is unlike the training set if it has so large a share of unfamiliar pictures, and that can hardly be chance.
UNLIKE_SHARE, CHANCE = 0.1, 0.001


@dataclass(frozen=True)
class Prediction:
    """A pair that a picture may show.

    Attributes:
        state: None for an object that has no state in any row, and in a model with no attribute.
        object: Its name.
        probability: Among the candidates, at the saved bias and temperature.
        seen: Whether training showed this pair.
    """

    state: str | None
    object: str
    probability: float
    seen: bool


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


class _Cell(NamedTuple):
    column: str
    kind: type
    keys: tuple[Any, ...]  # that lead to its value, in an `Answer` as a dictionary


@dataclass(frozen=True)
class AnswerTable:
    """The columns and rows in which a model's answers are written.

    Args:
        labels: The columns that the model was fitted on. A model from a research run has none.
        top: How many predictions an answer has at most.
    """

    labels: Sequence[ColumnInfo]
    top: int = 1

    @cached_property
    def has_pairs(self) -> bool:
        """If so, each prediction has a row. Otherwise each picture has one."""
        return not self.labels or bool(Roles.of(self.labels).attributes)

    @property
    def types(self) -> dict[str, type]:
        """By column, in their order."""
        of_labels = {cell.column: cell.kind for cell in self._label_cells}
        if not self.has_pairs:
            return of_labels | VERDICT_TYPES | {"error": str}
        verdicts = VERDICT_TYPES if self.labels else {}
        return PAIR_TYPES | {"error": str} | verdicts | of_labels

    @property
    def dtypes(self) -> dict[str, str]:
        """The same for pandas."""
        return {column: DTYPES[kind] for column, kind in self.types.items()}

    def rows(self, answer: Mapping[str, Any]) -> list[dict[str, Any]]:
        """From an `Answer` as a dictionary. Only the best pair can be accepted."""
        cells = {cell.column: reduce(getitem, cell.keys, answer) for cell in self._label_cells}
        if self.labels:
            cells |= {key: answer[key] for key in VERDICT_TYPES}
        if not self.has_pairs:
            return [cells]
        rows = [pair | cells for pair in answer["predictions"]]
        if cells.get("accepted"):
            for row in rows[1:]:
                row["accepted"] = False
        return rows

    @cached_property
    def _label_cells(self) -> list[_Cell]:
        """The cells of every label. A header that would clash with another column gets the ending `_label`."""
        taken = {"id", "path", "error", *VERDICT_TYPES}
        if self.has_pairs:
            taken |= {"rank", *PAIR_TYPES}
        cells = []
        for number, label in enumerate(self.labels):
            prefix = label.header
            while taken.intersection(cell.column for cell in self._cells_of(number, prefix)):
                prefix += "_label"
            cells += self._cells_of(number, prefix)
            taken.update(cell.column for cell in cells)
        return cells

    def _cells_of(self, number: int, prefix: str) -> list[_Cell]:
        """Of one label. If it forms no pairs, the predictions after the best stand beside it."""
        label = self.labels[number]
        cells = [
            _Cell(prefix if key == "name" else f"{prefix}_{key}", kind, ("labels", label.header, key))
            for key, kind in (SET_TYPES if label.kind == "set" else LABEL_TYPES).items()
        ]
        if not self.has_pairs and label.kind != "set":
            for place in range(1, min(self.top, len(label.names))):
                column = f"{prefix}_{place + 1}"
                cells.append(_Cell(column, str, ("predictions", place, "object")))
                cells.append(_Cell(f"{column}_probability", float, ("predictions", place, "probability")))
        return cells
