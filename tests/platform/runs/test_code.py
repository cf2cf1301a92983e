import sys
from pathlib import Path

import czsl
from tests.own_model import SOURCE


def test_a_run_keeps_each_version_of_its_models_code_and_tells_of_an_edit(small, monkeypatch, caplog):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("edited_model.py").write_text(SOURCE)
    run = czsl.train("edited_model:Composer", **small, epochs=1, out="run")
    first = run.folder / "code" / run.summary["versions"]["model_code"][:12]
    assert (first / "edited_model.py").read_text() == SOURCE

    Path("edited_model.py").write_text(SOURCE + "# an edit\n")
    del sys.modules["edited_model"]
    czsl.resume(run, in_process=True)
    assert "the model's code (edited_model.py) has changed since this run began" in caplog.text
    assert f"Their own is in {first}." in caplog.text
    assert len(list(run.folder.glob("code/*/edited_model.py"))) == 2
