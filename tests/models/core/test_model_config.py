import pickle
import subprocess
import sys

import cloudpickle
import pytest
import torch

import czsl_models
from czsl_models.baselines.probe import Probe
from czsl_models.core.model_config import ModelConfig, model_config_class, register_model
from czsl_models.core.settings import Settings
from czsl_models.errors import DamagedModelError, InputError
from czsl_models.eva.network import Eva
from czsl_models.extend import Model
from czsl_models.saved.model import SavedModel, save_model

NOTEBOOK_ADVICE = r"defined in a notebook or script.*`model=` to `czsl.load` or `czsl.resume`"


class Importable(Probe):
    pass


def define(mark=0, base=Probe):
    """As a notebook's cell does, each time that it is run."""

    class LocalConfig(ModelConfig):
        width: int = 4

    class Local(base):
        config_class = LocalConfig
        version = mark

    return Local


def settings_of(name, **values):
    return Settings.parse({"model": {"name": name, **values}})


def rename_saved_model(folder, old, new):
    (folder / "model.json").write_text((folder / "model.json").read_text().replace(f'"{old}"', f'"{new}"'))


def test_a_local_class_is_built_under_its_qualified_name_or_a_given_one(make_model):
    network = define()
    assert register_model(network) == f"{__name__}:define.<locals>.Local"
    assert register_model(network, "__main__:Given") == "__main__:Given"
    model = make_model({"model": {"name": "__main__:Given", "width": 9}})
    assert (type(model), model.settings.model.width) == (network, 9)


def test_registering_again_replaces_the_class_but_not_in_earlier_settings_or_their_copies():
    earlier = settings_of(register_model(define(1)))
    later = settings_of(register_model(define(2)))
    copy = earlier.replace({"model.width": 5, "seed": 1})
    assert [each.model.network_class().version for each in (earlier, copy, later)] == [1, 1, 2]
    assert earlier.replace({"model": {"name": "eva"}}).model.network_class() is Eva


def test_a_built_in_class_has_its_name_and_a_subclass_has_its_config():
    class Mine(Eva):
        pass

    assert register_model(Eva) == register_model(Eva, "eva") == "eva"
    config = settings_of(register_model(Mine), rank=8).model
    assert (config.rank, config.network_class()) == (8, Mine)
    assert model_config_class("eva")().network_class() is Eva


@pytest.mark.parametrize(
    ("network", "name", "message"),
    [
        ("eva", None, "a str is not a czsl model"),
        (torch.nn.Linear, None, "Linear is not a czsl model.*subclass of czsl_models.extend.Model"),
        (type("Bare", (Model,), {}), None, "`config_class` must be"),
        (type("Wrong", (Probe,), {"config_class": dict}), None, "`config_class` must be"),
        (Importable, "probe", "probe is a built-in model"),
    ],
)
def test_what_is_no_model_is_refused(network, name, message):
    with pytest.raises(InputError, match=message):
        register_model(network, name)


@pytest.mark.parametrize("name", ["__main__:Unknown", "module:function.<locals>.Unknown"])
def test_a_saved_model_of_a_notebook_asks_for_its_class_and_loads_with_it(make_model, tmp_path, data, name):
    network = define()
    save_model(SavedModel(make_model({"model": {"name": register_model(network)}}), {"closed": 0}), tmp_path)
    expected = czsl_models.load(tmp_path).predict([data / "1.png"])
    rename_saved_model(tmp_path, register_model(network), name)
    with pytest.raises(InputError, match=NOTEBOOK_ADVICE) as refusal:
        czsl_models.load(tmp_path)
    assert not isinstance(refusal.value, DamagedModelError)
    assert czsl_models.load(tmp_path, model=define()).predict([data / "1.png"]) == expected


def test_a_class_that_does_not_fit_the_saved_model_is_named_as_the_cause(make_model, tmp_path):
    class Larger(define()):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.more = torch.nn.Linear(1, 1)

    save_model(SavedModel(make_model({"model": {"name": register_model(define())}}), {}), tmp_path)
    with pytest.raises(InputError, match=r"weights .* do not fit the class"):
        czsl_models.load(tmp_path, model=Larger)
    with pytest.raises(InputError, match=r"settings .* do not fit the class.*no key 'width'"):
        czsl_models.load(tmp_path, model=Importable)


def test_only_its_own_class_stands_in_for_a_built_in_model(make_model, tmp_path):
    save_model(SavedModel(make_model({"model": {"name": "probe"}}), {}), tmp_path)
    assert czsl_models.load(tmp_path, model=Probe).states
    with pytest.raises(InputError, match="probe is a built-in model"):
        czsl_models.load(tmp_path, model=Importable)


def test_pickled_settings_take_a_registered_class_to_another_process():
    settings = settings_of(register_model(define(7, Model), "__main__:Travelling"), width=9)
    assert pickle.loads(cloudpickle.dumps(settings)) == settings
    code = """
import pickle, sys
from czsl_models.core.settings import Settings
assert "torch" not in sys.modules
settings = pickle.load(sys.stdin.buffer)
again = Settings.parse(settings.model_dump())
print(again == settings, again.model.name, again.model.width, again.model.network_class().version)
"""
    output = subprocess.check_output([sys.executable, "-c", code], input=cloudpickle.dumps(settings))
    assert output.split() == [b"True", b"__main__:Travelling", b"9", b"7"]


def test_settings_of_a_model_given_by_name_pickle_only_the_name_and_values(tmp_path, monkeypatch):
    source = "from czsl_models.baselines.prompts import Csp\n\nclass Named(Csp):\n    pass\n"
    (tmp_path / "model_given_by_name.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    settings = settings_of("model_given_by_name:Named", prefix="a view of")
    pickled = pickle.dumps(settings)
    assert pickled.count(b"model_given_by_name") == 1
    assert pickle.loads(pickled) == settings
