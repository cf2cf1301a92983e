"""`help` and an editor describe the arguments of the public functions and classes."""

import inspect
import re

import pytest

import czsl_models
from czsl_models import extend
from czsl_models.config import Config
from czsl_models.inference.prediction import Predictor

METHODS = {
    Predictor: ["predict", "tag", "embed"],
    extend.Model: ["prepare", "forward", "embed", "embed_pairs", "score"],
    extend.ModelConfig: ["default_backbone"],
    extend.PromptedModel: ["encode_pairs", "encoder", "encode_words"],
    extend.SoftPrompts: ["of_pairs"],
    extend.Eva: ["losses"],
    extend.Adapter: ["route"],
    extend.Experts: ["each"],
}
PUBLIC = [czsl_models.load, czsl_models.Choice, czsl_models.Range]
PUBLIC += [getattr(extend, name) for name in extend.__all__]
PUBLIC += [getattr(owner, name) for owner, names in METHODS.items() for name in names]


def is_config(thing):
    """Each of a config's fields has a docstring of its own."""
    return inspect.isclass(thing) and issubclass(thing, Config)


@pytest.mark.parametrize("thing", [thing for thing in PUBLIC if not is_config(thing)], ids=lambda x: x.__qualname__)
def test_every_argument_is_described(thing):
    described = set(re.findall(r"^ +(\w+): ", inspect.getdoc(thing), re.MULTILINE))
    assert set(inspect.signature(thing).parameters) - {"self"} <= described
