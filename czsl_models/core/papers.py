"""The papers' experiments, as data: recipes for their main tables, and studies for their ablations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from czsl_models.core.space import Value
from czsl_models.data.dataset import World

Changes = Mapping[str, Value]  # settings by dotted name


class PaperFigures(NamedTuple):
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
    published: Mapping[World, PaperFigures]
    departures: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    model: str
    rows: Mapping[str, Changes]  # by label
    departures: tuple[str, ...] = ()
    settings: Changes = field(default_factory=dict)  # defaults for every row


SHAPES = {"mit-states": (115, 245, 1262), "ut-zappos": (16, 12, 83), "cgqa": (413, 674, 5592)}
CLIP_SETTINGS: Changes = {
    "backbone": "ViT-L-14-quickgelu/openai",
    "train.batch_size": 64,
    "train.least_steps": 1,
    "pictures.crop": "center",
    "pictures.perspective": 0.5,
    "pictures.rotation": 5.0,
}
BEST_EPOCH = "The epoch with the best validation auc_exact is kept."
FEASIBILITY = (
    "Feasibility comes from the backbone's text features, unless --word-vectors is given. Earlier work uses GloVe."
)
HALVING_DEPARTURES = (
    "Rotation interpolates bilinearly. The authors' code takes the nearest pixel.",
    FEASIBILITY,
    "An infeasible pair is dropped from the open world. The authors' code multiplies its score by 0.",
    "Training is in bfloat16 where the hardware has it, and in float16 on other GPUs, with float32 weights.",
)


def clip_recipe(
    model: str, data: str, changes: Changes, closed: PaperFigures, filtered: PaperFigures, departures: tuple[str, ...]
) -> Recipe:
    """A recipe with the backbone and preprocessing that the published CLIP-based methods share."""
    settings = {"data": data, **CLIP_SETTINGS, **changes}
    return Recipe(model, settings, SHAPES[data], {"closed": closed, "feasible": filtered}, departures)


def halving_recipe(
    model: str, data: str, changes: Changes, closed: PaperFigures, filtered: PaperFigures, departures: tuple[str, ...]
) -> Recipe:
    """A `clip_recipe` with the optimiser settings that Troika, DFSP and CAMS share."""
    optimiser = {"train.weight_decay": 1e-5, "train.warmup": 0.0, "train.clip_norm": None}
    return clip_recipe(model, data, {**optimiser, **changes}, closed, filtered, departures)
