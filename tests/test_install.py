"""czsl as it is installed outside the checkout. The git URL installs what is committed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.platform.commands import CHECKOUT, SMALL, read_json, run

pytestmark = pytest.mark.slow

FIT = """
import sys, czsl
data, backbone = sys.argv[1:]
run = czsl.fit(data, backbone=backbone, folds=3, epochs=1, out="run", settings={"pictures.size": 16})
print(czsl.__file__, run.model.tag([f"{data}/1.png"])["state"].count())
"""


def uv(*arguments, cwd):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], cwd=cwd, check=True)


def wheel(folder):
    uv("build", CHECKOUT, "--out-dir", folder / "dist", cwd=folder)
    (built,) = (folder / "dist").glob("*.whl")
    return built


def git_url():
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """It has the lowest version of each dependency. Both tests use it, so that Python compiles torch only once."""
    folder = tmp_path_factory.mktemp("env")
    uv("venv", "--python", sys.executable, folder, cwd=folder)
    lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:", "-r", CHECKOUT / "pyproject.toml"]
    uv("pip", "install", "--python", folder, *lowest, cwd=folder)
    return folder


def install(env, source, folder):
    """--exact removes any package that this czsl does not ask for."""
    uv("pip", "install", "--python", env, "--exact", "--reinstall-package", "czsl", source, cwd=folder)


def test_an_installed_czsl_runs_a_sweep_on_ray(env, tmp_path, monkeypatch, clip, data):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    install(env, wheel(tmp_path), tmp_path)
    flags = ["--data", data, "--backbone", clip, *SMALL, "--trials", 2, "--epochs", 1, "--out", "run"]
    run(env / "bin" / "czsl", "sweep", "eva", *flags, cwd=tmp_path)
    summary = read_json(tmp_path / "run" / "summary.json")
    assert [trial["status"] for trial in summary["trials"]] == ["completed"] * 2
    assert "commit" not in summary["versions"]  # so it was not the checkout's code that ran
    assert summary["versions"]["torch"].startswith("2.9.0")


def test_an_installed_czsl_fits_and_labels_from_python(env, tmp_path, monkeypatch, clip, data):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    install(env, git_url(), tmp_path)
    module, labelled = run(env / "bin" / "python", "-c", FIT, data, clip, cwd=tmp_path)[0].split()
    assert (Path(module).is_relative_to(env), labelled) == (True, "1")
    assert Path(module).with_name("py.typed").is_file()
    assert (tmp_path / "run/report.html").is_file()
