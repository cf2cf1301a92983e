"""The script that writes the manual's tables."""

import json

import pytest

from czsl_platform.cli.main import main
from experiments import results
from tests.platform.commands import SMALL


def test_every_table_has_a_place_in_the_manual_with_its_commands():
    places = {place[2]: place[0] for page in results.PAGES for place in results.PLACE.finditer(page.read_text())}
    assert places.keys() == results.TABLES.keys()
    for name, table in results.TABLES.items():
        assert not table.shows_commands or all(f"czsl {run.command} --data" in places[name] for run in table.runs)


@pytest.mark.usefixtures("small", "_without_mlflow_results")
def test_a_table_is_written_from_the_summary_of_its_run(clip, data, tmp_path, monkeypatch):
    run = results.Experiment(f"compare gda probe --backbone {clip} --seeds 1 --epochs 1", "chop")
    monkeypatch.setattr(results.Experiment, "name", "run")
    monkeypatch.setitem(results.TABLES, "small", results.ManualTable([run], results.leaderboard))
    (tmp_path / "chop").symlink_to(data)
    assert main([*results.arguments(run, tmp_path, tmp_path)[2:], *map(str, SMALL)]) == 0
    (page := tmp_path / "page.md").write_text("Before\n<!-- table small -->\nold\n<!-- end -->\nAfter\n")
    results.write(tmp_path, (page,))
    text = page.read_text()
    assert text.startswith(f"Before\n<!-- table small -->\n```\nczsl {run.command} --data chop\n```\n")
    assert text.endswith("|\n<!-- end -->\nAfter\n")
    for row in json.loads((run.folder(tmp_path) / "summary.json").read_text())["rows"]:
        (line,) = (line for line in text.splitlines() if line.startswith(f"| {row['label']} |"))
        assert line.split(" | ")[3] == f"{row['test']['closed']['auc_exact']:.1f}"
        assert line.endswith(f" | {row['trainable_parameters']:,} |")
