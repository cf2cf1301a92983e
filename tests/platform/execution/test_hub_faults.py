import pytest

import czsl
from czsl_models.backbones import hub
from czsl_models.errors import InputError
from czsl_platform.execution import evaluator, trainer


@pytest.mark.parametrize(("module", "loader"), [(trainer, "build_model"), (evaluator, "load_model")])
def test_a_run_outlives_a_hub_that_is_down_once(small, monkeypatch, module, loader):
    load, faults = getattr(module, loader), [ConnectionError("the hub timed out")]

    def flaky(*arguments, **keywords):
        if faults:
            raise InputError("the backbone cannot be loaded") from faults.pop()
        return load(*arguments, **keywords)

    monkeypatch.setattr(hub, "PAUSES", (0,))
    monkeypatch.setattr(module, loader, flaky)
    run = czsl.train("probe", **small, epochs=1)
    assert not faults
    assert (run.folder / "best/model.json").exists()
