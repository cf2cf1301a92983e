import sys

import pytest

from czsl_platform.runs.records import DataInfo, RunInfo
from czsl_platform.tracking.tracker import source_tags

INFO = RunInfo(
    folder="", data=DataInfo(name="d", synthetic=True, fingerprint="f"), versions={}, commands=["czsl.sweep('eva')"]
)


@pytest.mark.parametrize(
    ("program", "notebook", "source"),
    [
        ("script.py", "/home/me/try.ipynb", "{here}/script.py"),
        ("ipykernel_launcher.py", "/home/me/try.ipynb", "/home/me/try.ipynb"),
        ("ipykernel_launcher.py", "", "czsl.sweep"),
        ("-c", "", "czsl.sweep"),
        ("", "", "czsl.sweep"),
    ],
)
def test_the_source_is_the_script_the_notebook_or_the_function(program, notebook, source, tmp_path, monkeypatch):
    for name in ("script.py", "ipykernel_launcher.py"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [program])
    monkeypatch.setenv("JPY_SESSION_NAME", notebook)
    assert source_tags(INFO)["mlflow.source.name"] == source.format(here=tmp_path)
