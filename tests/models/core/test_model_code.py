import importlib
import json
import linecache
import pickle
import sys

import pytest
from ray import cloudpickle

from czsl_models.core import model_config
from czsl_models.core.model_config import model_code, model_config_class, register_model
from czsl_models.errors import DamagedModelError, InputError
from czsl_models.saved.model import SavedModel, load_model, save_model
from tests.own_model import SOURCE
from tests.small import CPU

MODULES = {"mine.py": "from parts.sizes import SIZE\n" + SOURCE, "parts/sizes.py": "SIZE = 1\n", "unused.py": ""}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the modules. After an edit they are imported anew, as by another process."""

    def forget():
        for name in ("mine", "parts", "parts.sizes"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def replace(name, old, new):
        (tmp_path / name).write_text(MODULES[name].replace(old, new))
        forget()

    (tmp_path / "parts").mkdir()
    for name, text in MODULES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield replace
    forget()


@pytest.fixture
def folder(edit, make_model, tmp_path):
    save_model(SavedModel(make_model({"model": {"name": "mine:Composer"}}), {"closed": 0.0}), tmp_path / "model")
    return tmp_path / "model"


def stored_code(folder):
    return json.loads((folder / "model.json").read_text())["code"]


def test_a_model_keeps_its_module_and_those_that_it_imports(folder, edit, caplog):
    assert stored_code(folder) == {name: MODULES[name] for name in ("mine.py", "parts/sizes.py")}
    edit("unused.py", "", "x = 1")
    edit("mine.py", "\n", "\r\n")
    load_model(folder, CPU)
    assert not caplog.text


@pytest.mark.parametrize(("name", "old", "new"), [("mine.py", "] + self", "] - self"), ("parts/sizes.py", "1", "2")])
def test_an_edit_is_named_and_saving_again_keeps_the_code_that_trained(folder, edit, caplog, name, old, new):
    edit(name, old, new)
    save_model(load_model(folder, CPU), folder)
    assert f"the code of mine:Composer has changed since this model was trained ({name})" in caplog.text
    assert stored_code(folder)[name] == MODULES[name]


@pytest.mark.parametrize(("old", "new"), [("self.project", "self.projection"), ("scale", "gain")])
def test_an_edit_that_the_model_does_not_fit_is_not_called_damage(folder, edit, old, new):
    edit("mine.py", old, new)
    with pytest.raises(InputError, match="do not fit the changed code of mine:Composer") as refusal:
        load_model(folder, CPU)
    assert not isinstance(refusal.value, DamagedModelError)


def test_a_notebooks_class_has_the_code_that_it_uses_and_takes_it_to_workers(monkeypatch):
    def run_cell(text):
        monkeypatch.setitem(linecache.cache, "<cell>", (len(text), None, text.splitlines(keepends=True), "<cell>"))
        exec(compile(text, "<cell>", "exec"), names := {"__name__": "__main__"})
        config = model_config_class(register_model(names["Composer"], "__main__:InCell"))()
        return config, model_code(config)

    cell = "def join(a, b):\n    return SIGN * a + b\nSIGN = 1\n" + SOURCE.replace("F.normalize(self.s", "join(self.s")
    config, code = run_cell(cell)
    assert "def embed_pairs" in code["__main__/Composer.py"]
    assert run_cell(cell + "\ntrials = 8\n")[1] == code
    assert code not in [run_cell(cell.replace(*change))[1] for change in (("a + b", "a - b"), ("N = 1", "N = 2"))]

    sent = cloudpickle.dumps(config)
    monkeypatch.setattr(model_config, "_code", {})
    assert model_code(pickle.loads(sent)) == code


def test_a_built_in_model_has_no_code():
    assert model_code(model_config_class("eva")) == {}
