from pathlib import Path

import pytest

from czsl_models.io.files import pack
from czsl_platform import main
from czsl_platform.report import page


@pytest.fixture(autouse=True)
def _beside_two_runs(format_1, monkeypatch):
    monkeypatch.chdir(format_1)
    monkeypatch.setattr(page, "_plots", lambda run: {})


def assert_refused(capsys, name, *command):
    before = pack(Path())
    assert main(["report", *command]) == 2
    assert f"{name} is not a file as czsl wrote it" in capsys.readouterr().err
    assert pack(Path()) == before


@pytest.mark.parametrize("content", ["<p>my notes</p>", ""])
def test_a_users_page_is_kept(capsys, content):
    for name in ("mine.html", "comparison.html"):
        Path(name).write_text(content)
    assert_refused(capsys, "mine.html", "sweep", "--out", "mine.html")
    assert_refused(capsys, "comparison.html", "sweep", "study")


def test_czsls_page_is_replaced_until_it_is_edited(capsys):
    for run in ("sweep", "study"):
        assert main(["report", run, "--out", "page.html"]) == 0
    assert main(["report", "study"]) == 0
    assert Path("page.html").read_bytes() == Path("study/report.html").read_bytes()
    Path("link.html").symlink_to("page.html")
    assert_refused(capsys, "link.html", "sweep", "--out", "link.html")
    Path("page.html").write_bytes(Path("page.html").read_bytes().replace(b"<body>", b"<body>my notes"))
    assert_refused(capsys, "page.html", "sweep", "--out", "page.html")


def test_a_runs_own_page_is_always_drawn_again():
    Path("sweep/report.html").write_text("of an earlier release")
    assert main(["report", "sweep", "--out", "./sweep/report.html"]) == 0
    assert "czsl</title>" in Path("sweep/report.html").read_text()


def test_an_export_replaces_only_its_own_files_and_only_until_they_are_edited(capsys):
    Path("paper").mkdir()
    Path("paper/main.tex").write_text("mine")
    tables = []
    for run in ("sweep", "study"):
        assert main(["report", run, "--export", "paper"]) == 0
        tables.append(Path("paper/results.tex").read_text())
    assert tables[0] != tables[1]
    assert Path("paper/main.tex").read_text() == "mine"
    Path("paper/results.tex").write_text(tables[1] + "% my caption")
    assert_refused(capsys, "results.tex", "study", "--export", "paper")


def test_a_users_table_stops_the_whole_command(capsys):
    Path("results.tex").write_text("mine")
    assert_refused(capsys, "results.tex", "sweep", "--export", ".")
    assert main(["report", "sweep", "--export", "results.tex"]) == 2
    assert "is not a folder" in capsys.readouterr().err
