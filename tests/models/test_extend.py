import pytest

from czsl_models.baselines.probe import Probe
from czsl_models.errors import InputError
from czsl_models.extend import Model, ModelConfig


class Unfinished(Model):
    config_class = ModelConfig


class WithoutBackbone(Probe):
    config_class = ModelConfig
    __init__ = Model.__init__


@pytest.mark.parametrize(
    ("name", "message"), [("Unfinished", "must define embed, "), ("WithoutBackbone", "backbone_info")]
)
def test_an_incomplete_model_is_told_what_it_lacks(make_model, name, message):
    with pytest.raises(InputError, match=message):
        make_model({"model": {"name": f"{__name__}:{name}"}})


def test_a_default_in_an_unknown_section_is_named(make_model):
    with pytest.raises(InputError, match="no key 'trian'"):
        make_model({"trian.learning_rate": 1})
