"""The papers' experiments, as data: recipes for their main tables, and studies for their ablations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from czsl_models.core.space import Value
from czsl_models.data.dataset import World

Changes = Mapping[str, Value]  # settings by dotted name


class Figures(NamedTuple):
    """A paper's test results, in percent."""

    seen: float
    unseen: float
    hm: float
    auc: float


@dataclass(frozen=True)
class Recipe:
    model: str
    settings: Changes  # with `data` and `backbone`
    shape: tuple[int, int, int]  # the states, objects and train pairs of the paper's data
    published: Mapping[World, Figures]
    departures: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    model: str
    rows: Mapping[str, Changes]  # by label


MIT_STATES, UT_ZAPPOS, CGQA = (115, 245, 1262), (16, 12, 83), (413, 674, 5592)
