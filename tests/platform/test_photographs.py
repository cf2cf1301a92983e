"""Real photographs with no split of their own, through a whole sweep."""

import csv

import pytest

from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from tests.platform.commands import CZSL, read_json, run


def as_folders(vegnet, _):
    return ["--data", vegnet / "images", "--folder-order", "object/state"]


def as_table(vegnet, folder):
    rows = csv.DictReader((vegnet / "labels.csv").read_text().splitlines())
    with (folder / "unsplit.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, ["path", "state", "object", "group"], extrasaction="ignore")
        table.writeheader()
        table.writerows(row | {"path": vegnet / row["path"]} for row in rows)
    return ["--data", "unsplit.csv"]


@pytest.mark.parametrize("form", [as_folders, as_table])
def test_the_split_is_made_swept_and_saved_in_the_run(photos, clip, tmp_path, form):
    flags = ["--backbone", clip, "--trials", 1, "--epochs", 1, "--out", "run"]
    run(*CZSL, "sweep", "eva", *form(photos / "vegnet", tmp_path), *flags, cwd=tmp_path)
    summary = read_json(tmp_path / "run" / "summary.json")
    saved = load_dataset(DataConfig(data=str(tmp_path / "run" / "split.csv")))
    assert saved.fingerprint == summary["data"]["fingerprint"]
    assert sum(map(len, saved.splits.values())) == 1604
    assert [trial["status"] for trial in summary["trials"]] == ["completed"]
    assert summary["best"]["test"].keys() == {"closed", "open", "feasible"}
