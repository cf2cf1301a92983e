"""The manual's commands, on small stand-ins for the data and the backbone."""

import re
import shlex
import shutil

import nbclient
import nbformat
import pytest

from czsl import _commands
from czsl_platform.cli.main import main
from tests.own_model import composer
from tests.platform.commands import CHECKOUT, SMALL

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
TRAINING = ("fit", "sweep", "train", "compare", "ablate", "reproduce")
RUN_ELSEWHERE = (
    "ui",
    "label",
    "data get",
    "sweep my_model:",
    "compare eva margin:",
    "doctor",
)  # each has a test of its own


def blocks(page, language):
    return [code for kind, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL) if kind == language]


def commands():
    lines = (line for page in PAGES for block in blocks(page, "") for line in block.splitlines())
    found = (re.match(r"(?:uv run )?czsl (.*)", line) for line in lines)
    every = dict.fromkeys(tuple(shlex.split(match[1], comments=True)) for match in found if match)
    return [list(words) for words in every if not " ".join(words).startswith(RUN_ELSEWHERE)]


@pytest.mark.parametrize(
    "page",
    [*PAGES, *map(CHECKOUT.joinpath, ("infra/README.md", "CHANGELOG.md", "CONTRIBUTING.md"))],
    ids=lambda page: page.stem,
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.usefixtures("small", "_quick_exports")
def test_the_commands_and_the_python_run(one_block_clip, data, tmp_path, capsys):
    """One sweep is trained, and the other commands that train stop after their checks."""
    for folder in ("photos", "new"):
        shutil.copytree(data, folder)
    shutil.copy(data / "1.png", "new.jpg")
    (tmp_path / "pairs.csv").write_text("state,object\nred,dots\nmauve,bars\n")
    stand_ins = ["--data", "photos", "--backbone", one_block_clip, *map(str, SMALL)]

    def run(*words):
        assert main(list(words)) == 0, (words, capsys.readouterr().err)

    run("sweep", "csp", *stand_ins, "--in-process", "--trials", "1", "--epochs", "1", "--out", "runs/NAME")
    shutil.copytree("runs/NAME", "runs/OTHER")
    assert len(commands()) > 20
    for words in commands():
        if words[0] in TRAINING:
            run(*words, *stand_ins, "--dry-run")
        elif words[:2] == ["data", "audit"]:
            run(*words, "--backbone", one_block_clip)
        else:
            run(*words, *["--dry-run"] * (words[0] == "resume"))
    exec(blocks(CHECKOUT / "docs/prediction.md", "python")[0], {})
    assert re.search(r"\n(red|green|blue) \w+ 0\.\d+ (True|False)\n$", capsys.readouterr().out)


@pytest.mark.usefixtures("_without_mlflow_results")
def test_the_python_page_runs(small, data, monkeypatch):
    """With small stand-ins for the keywords that say where and on what."""
    shutil.copy(data / "1.png", "new.jpg")
    run_request = _commands._run_request
    stand_ins = {name: value for name, value in small.items() if name != "settings"} | {"epochs": 1}
    monkeypatch.setattr(
        _commands,
        "_run_request",
        lambda request, call, keywords, model: run_request(request, call, keywords | stand_ins, model),
    )
    exec("\n".join(blocks(CHECKOUT / "docs/python.md", "python")), names := {"Composer": composer()})
    assert len(names["run"].trials) == 3


@pytest.mark.slow
def test_the_example_notebook_runs_and_shows_its_run(clip, data, tmp_path):
    notebook = nbformat.read(CHECKOUT / "examples/tour.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nDATA, BACKBONE = {str(data)!r}, {clip!r}"
    place = {"metadata": {"path": str(tmp_path)}}
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3", resources=place).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [output.data["text/html"] for output in outputs if "text/html" in output.get("data", ())]
    assert "Test accuracy of" in pages[0]
    assert any(page.startswith("<iframe srcdoc=") for page in pages)
    log = "".join(output.text for output in outputs if output.output_type == "stream")
    assert "trial 0 epoch 1/" in log
    assert "Warning" not in log
