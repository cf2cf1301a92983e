"""The manual's commands, on small stand-ins for the data and the backbone."""

import re
import shlex
import shutil

import pytest

from czsl_platform.cli.main import main
from tests.platform.commands import CHECKOUT, SMALL

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
TRAINING = ("sweep", "train", "ablate", "reproduce")
RUN_ELSEWHERE = ("ui", "data get", "sweep my_model:")  # it does not end, needs a server, or has a test of its own


def blocks(page, language):
    return [code for kind, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL) if kind == language]


def commands():
    lines = (line for page in PAGES for block in blocks(page, "") for line in block.splitlines())
    found = (re.match(r"(?:uv run )?czsl (.*)", line) for line in lines)
    every = dict.fromkeys(tuple(shlex.split(match[1], comments=True)) for match in found if match)
    return [list(words) for words in every if not " ".join(words).startswith(RUN_ELSEWHERE)]


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "infra/README.md"], ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.slow
def test_the_commands_and_the_python_run(clip, data, tmp_path, monkeypatch, capsys):
    """One sweep is trained, and the other commands that train stop after their checks."""
    monkeypatch.chdir(tmp_path)
    for folder in ("photos", "new"):
        shutil.copytree(data, folder)
    shutil.copy(data / "1.png", "new.jpg")
    (tmp_path / "pairs.csv").write_text("state,object\nred,dots\nmauve,bars\n")
    stand_ins = ["--data", "photos", "--backbone", clip, *map(str, SMALL)]

    def run(*words):
        assert main(list(words)) == 0, (words, capsys.readouterr().err)

    run("sweep", "eva", *stand_ins, "--trials", "1", "--epochs", "1", "--out", "runs/NAME")
    shutil.copytree("runs/NAME", "runs/OTHER")
    assert len(commands()) > 20
    for words in commands():
        if words[0] in TRAINING:
            run(*words, *stand_ins, "--dry-run")
        else:
            run(*words, *{"resume": ["--dry-run"], "doctor": ["--backbone", clip]}.get(words[0], []))
    exec(blocks(CHECKOUT / "docs/prediction.md", "python")[0], {})
    assert re.search(r"\n(red|green|blue) \w+ 0\.\d+ (True|False)\n$", capsys.readouterr().out)
