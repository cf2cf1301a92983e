"""Every recipe and study by name, and the models that have a role in every run."""

from czsl_models.cams import paper as cams
from czsl_models.core.model_config import MODELS
from czsl_models.core.papers import Recipe, Study
from czsl_models.dfsp import paper as dfsp
from czsl_models.errors import InputError, suggest
from czsl_models.eva import paper as eva
from czsl_models.scen import paper as scen
from czsl_models.stack import config as stack
from czsl_models.troika import paper as troika

RECIPES = eva.RECIPES | scen.RECIPES | troika.RECIPES | dfsp.RECIPES | cams.RECIPES
STUDIES = eva.STUDIES | scen.STUDIES | stack.STUDIES

BASELINES = ("gda", "stack", "zero-shot")  # shown beside a run's results. None takes a training step
NEEDS_ALIGNED_TEXT = ("zero-shot",)  # the baselines that are left out on any other backbone
FIT_MODELS = ("stack", "gda")  # those that `czsl fit` compares by default. Of those that are level, it takes the first
GPU_FIT_MODELS = ("eva",)  # and after them, where there is a GPU
AUDIT_MODEL = "gda"  # whose scores find the likely wrong labels


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name!r}. {suggest(name, RECIPES)}")
    return RECIPES[name]


def find_study(name: str) -> Study:
    """A model's name stands for a study of one row: that model as it is configured."""
    if name in MODELS or ":" in name:
        return Study(name, {name: {}})
    if name not in STUDIES:
        raise InputError(f"there is no study or model {name!r}. {suggest(name, [*STUDIES, *MODELS])}")
    return STUDIES[name]
