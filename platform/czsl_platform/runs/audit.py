"""What an audit of a data set finds."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from czsl_models.core.results import Record
from czsl_models.data.dataset import Dataset, SplitName
from czsl_models.data.findings import printable

if TYPE_CHECKING:
    from czsl_models.evaluation.wrong_labels import WrongLabel


class Suspect(Record):
    path: str
    state: str
    object: str
    suggested_state: str
    suggested_object: str
    margin: float  # how far the suggested pair's score is above the label's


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


class Audit(Record):
    data: str
    pictures: int
    suspects: list[Suspect]
    near_copies: list[NearCopy]


def as_suspects(found: "Iterable[WrongLabel]", dataset: Dataset) -> list[Suspect]:
    pictures, states, objects = dataset.splits["train"], dataset.vocabulary.states, dataset.vocabulary.objects
    return [
        Suspect(
            path=printable(str(pictures.paths[each.position])),
            state=states[pictures.labels[each.position][0]],
            object=objects[pictures.labels[each.position][1]],
            suggested_state=states[each.suggested[0]],
            suggested_object=objects[each.suggested[1]],
            margin=each.margin,
        )
        for each in found
    ]
