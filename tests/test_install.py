"""czsl as it is installed outside the checkout. The git URL installs what is committed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.platform.commands import CHECKOUT, SMALL, read_json, run

pytestmark = pytest.mark.slow


def uv(*arguments, cwd):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], cwd=cwd, check=True)


def wheel(folder):
    uv("build", CHECKOUT, "--out-dir", folder / "dist", cwd=folder)
    (built,) = (folder / "dist").glob("*.whl")
    return built


def git_url(_):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """Both tests install into one virtual environment, so that Python compiles torch, Ray and MLflow only once."""
    folder = tmp_path_factory.mktemp("env")
    uv("venv", "--python", sys.executable, folder, cwd=folder)
    return folder


@pytest.mark.parametrize(("source", "where"), [(wheel, []), (git_url, ["--in-process"])], ids=["wheel", "git"])
def test_an_installed_czsl_runs_a_sweep(env, tmp_path, monkeypatch, clip, data, source, where):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # --exact removes any package that only the other test's czsl asked for.
    uv("pip", "install", "--python", env, "--exact", "--reinstall-package", "czsl", source(tmp_path), cwd=tmp_path)
    flags = ["--data", data, "--backbone", clip, *SMALL, "--trials", 2, "--epochs", 1, "--out", "run"]
    run(env / "bin" / "czsl", "sweep", "eva", *flags, *where, cwd=tmp_path)
    summary = read_json(tmp_path / "run" / "summary.json")
    assert [trial["status"] for trial in summary["trials"]] == ["completed"] * 2
    assert "commit" not in summary["versions"]  # so it was not the checkout's code that ran
    code = "import czsl; print(czsl.__file__, czsl.open_run('run').summary['model'])"
    module, model = run(env / "bin" / "python", "-c", code, cwd=tmp_path)[0].split()
    assert (Path(module).is_relative_to(env), model) == (True, "eva")
    assert Path(module).with_name("py.typed").is_file()
