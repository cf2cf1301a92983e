"""Reports of a stored run, with insights made up to be awkward. `test_sweep.py` looks at a real one."""

import csv
import re
from base64 import b64decode
from itertools import product
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import czsl
from czsl_platform.cli.main import main
from czsl_platform.report import page, plots
from czsl_platform.report.insights import keep_insights
from czsl_platform.runs.folder import RunFolder

AWKWARD = ["<script>", "=1+1", "a_b&c%", "$x$", "café", r"$\nonsense{$", "_hidden"]


def add_insights(folder, states, objects, pairs):
    curve = {"seen": [90, 60, 0], "unseen": [0, 50, 70]}
    points = [{"pair": pair, "points": [[n, 0], [n, 1]]} for n, pair in enumerate(pairs[:18])]
    overview = {"curves": dict.fromkeys(("closed", "open", "feasible"), curve), "map": points}
    examples = [{"label": pair, "best": pairs[:3], "jpeg": ""} for pair in pairs[:8]]
    insights = {
        "vocabulary": {"states": states, "objects": objects, "seen": pairs[::2]},
        "pairs": [{"pair": pair, "pictures": 1 + n % 9, "hits": n % 2} for n, pair in enumerate(pairs)],
        "confusions": [{"label": pair, "predicted": pairs[0], "pictures": 2} for pair in pairs[:10]],
        "expert_load": dict.fromkeys(("states", "objects"), [[0.25] * 8] * 11),
    }
    both = {"winner": overview, "untrained": overview, "successes": examples, "failures": examples}
    RunFolder(folder).write("insights.json", insights | both)


def plot_texts(html):
    plots = (ElementTree.fromstring(b64decode(data)) for data in re.findall(r"svg\+xml;base64,([^\"]*)", html))
    return [[element.text for element in plot.iter("{http://www.w3.org/2000/svg}text")] for plot in plots]


def test_labels_stay_text_in_the_page_the_plots_and_the_exports(format_1, capsys):
    run, exports = format_1 / "sweep", format_1 / "exports"
    add_insights(run, AWKWARD, AWKWARD, [[n, n] for n in range(7)])
    assert main(["report", str(run), "--export", str(exports)]) == 0
    assert capsys.readouterr().err == ""
    html = (run / "report.html").read_text()
    assert "<script>" not in html
    assert "&lt;script&gt; · &lt;script&gt;" in html
    _, _, accuracy, features, _ = plot_texts(html)
    assert set(accuracy) >= set(AWKWARD)
    assert set(features) >= {f"{name} · {name}" for name in AWKWARD}
    rows = csv.DictReader((exports / "pairs.csv").read_text("utf-8-sig").splitlines())
    assert [row["state"] for row in rows] == [name.replace("=", "'=") for name in AWKWARD]
    assert r"{a\_b\&c\%} & a\_b\&c\% & seen" in (exports / "pairs.tex").read_text()
    assert r"| \$x\$ | \$x\$ | unseen" in (exports / "pairs.md").read_text()
    assert [path.read_bytes()[:4] for path in exports.glob("*.pdf")] == [b"%PDF"] * 5


def test_c_gqas_vocabulary_gives_a_small_page_with_as_many_names_as_can_be_read(format_1):
    states, objects = [f"state {n}" for n in range(413)], [f"object {n}" for n in range(674)]
    pairs = np.random.default_rng(0).permutation(list(product(range(413), range(674))))[:1811].tolist()
    add_insights(format_1 / "sweep", states, objects, pairs)
    html = page.render([RunFolder(format_1 / "sweep")])
    assert len(html) < 2_000_000
    accuracy = plot_texts(html.decode())[2]
    assert (len(set(accuracy) & set(states)), len(set(accuracy) & set(objects))) == (40, 48)
    assert "state: the 40 of 413 with the most test pictures" in accuracy


def test_a_plot_that_cannot_be_drawn_costs_only_itself(format_1, monkeypatch, caplog):
    add_insights(format_1 / "sweep", AWKWARD, AWKWARD, [[0, 0], [1, 1]])
    monkeypatch.setattr(plots, "accuracy_map", lambda _: 1 / 0)
    assert len(plot_texts(page.render([RunFolder(format_1 / "sweep")]).decode())) == 4
    assert "lacks its plot 'accuracy'" in caplog.text


def test_a_report_that_cannot_be_drawn_loses_no_result(small, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(page, "render", lambda _: 1 / 0)
    run = czsl.train("probe", **small, epochs=1)
    assert run.summary["best"]["trial"] == 0
    assert "the report could not be drawn" in caplog.text
    with pytest.raises(czsl.InputError, match="has no report"):
        _ = run.report


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "has not finished. `czsl resume"),
        (lambda path: path.write_text("{"), "summary.json is damaged"),
        (lambda path: path.write_text('{"format_version": 2}'), "summary.json is damaged (kind"),
        (lambda path: path.write_text('{"format_version": 99}'), "newer format"),
    ],
)
def test_a_run_that_cannot_be_reported_says_why(format_1, capsys, damage, message):
    damage(format_1 / "sweep/summary.json")
    assert main(["report", str(format_1 / "sweep")]) == 2
    assert message in capsys.readouterr().err


def test_a_pictures_comments_stay_out_and_insights_that_cannot_be_kept_lose_nothing(tmp_path, caplog):
    notes = PngInfo()
    notes.add_text("comment", "private " * 10_000)
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png", pnginfo=notes)
    folder, test = RunFolder(tmp_path), SimpleNamespace(paths=[tmp_path / "a.png"])
    insights = {"details": {"successes": [{"position": 0}], "failures": []}, "overview": {}}
    keep_insights(insights, insights, test, folder)
    assert b"private" not in b64decode(folder.read("insights.json")["successes"][0]["jpeg"])
    insights = {"details": {"successes": [], "failures": []}, "overview": {"map": float("nan")}}
    keep_insights(insights, insights, test, folder)
    assert not folder.has("insights.json")
    assert "will lack the winner's figures" in caplog.text
