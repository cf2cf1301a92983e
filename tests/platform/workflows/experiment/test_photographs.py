"""Real photographs with no split of their own, through a whole sweep."""

import csv

import pytest

from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_platform.runs.paths import sqlite_uri
from tests.platform.commands import CZSL, assert_recorded_once, finish, read_json, started


def as_folders(vegnet, _):
    return ["--data", vegnet / "images", "--folder-order", "object/state"]


def as_table(vegnet, folder):
    rows = csv.DictReader((vegnet / "labels.csv").read_text().splitlines())
    with (folder / "unsplit.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, ["path", "state", "object", "group"], extrasaction="ignore")
        table.writeheader()
        table.writerows(row | {"path": vegnet / row["path"]} for row in rows)
    return ["--data", "unsplit.csv"]


@pytest.mark.slow
def test_two_sweeps_at_once_each_make_a_split_and_save_it_and_share_one_store(photos, clip, tmp_path):
    command = [*CZSL, "sweep", "eva", "--backbone", clip, "--trials", 1, "--epochs", 1, "--cpus-per-worker", 1]
    command += ["--in-process", "--train.batch-size", 128, "--train.precision", "float32"]
    with (
        started(*command, *as_folders(photos / "vegnet", tmp_path), "--out", "one", cwd=tmp_path) as one,
        started(*command, *as_table(photos / "vegnet", tmp_path), "--out", "two", cwd=tmp_path) as two,
    ):
        assert all("MLflow lacks" not in finish(process)[1] for process in (one, two))
    for folder in (tmp_path / "one", tmp_path / "two"):
        summary = read_json(folder / "summary.json")
        saved = load_dataset(DataConfig(data=str(folder / "split.csv")))
        assert saved.fingerprint == summary["data"]["fingerprint"]
        assert sum(map(len, saved.splits.values())) == 1604
        assert summary["best"]["test"].keys() == {"closed", "open", "feasible"}
        assert_recorded_once(summary, [1], sqlite_uri(tmp_path / "mlflow.db"))
