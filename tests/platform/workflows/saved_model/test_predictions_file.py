"""`czsl predict --out`."""

import json
import shutil

import pandas as pd
import pytest

import czsl
from czsl_models.inference.labelling import Labeller
from czsl_models.saved.model import SavedModel, save_model
from czsl_platform import main
from tests.small import encoded_pictures, shake

IDS = ["007", "=1+1", "NA", *map(str, range(7))]
PATHS = ["9.png", "missing.png", "", *(f"{number}.png" for number in (3, 1, 4, 1, 5, 2, 6))]


@pytest.fixture
def predict(make_model, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("czsl_models.data.store.SHARD_ROWS", 3)
    save_model(SavedModel(shake(make_model()), {"closed": 0, "open": 0}, default_world="open"), tmp_path / "model")
    shutil.copytree(data, "photos")
    pd.DataFrame({"ID": IDS, "file": PATHS}).to_csv("photos/new.csv", index=False)
    return lambda *flags: main(["predict", "model", "photos/new.csv", "--top", "1", *flags])


def test_every_format_has_the_tables_order_and_ids_and_a_row_for_each_error(predict, tmp_path, capsys):
    assert predict("--json") == 2
    printed = json.loads(capsys.readouterr().out)
    assert [(each["id"], "error" in each) for each in printed] == [(name, name in IDS[1:3]) for name in IDS]
    assert predict("--csv") == 2
    text = capsys.readouterr().out
    assert [predict("--out", f"labels.{suffix}") for suffix in ("csv", "jsonl", "parquet")] == [2] * 3
    assert (tmp_path / "labels.csv").read_text() == text
    assert "\n'=1+1,missing.png,,,,,," in text
    assert list(map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines())) == printed
    table, tags = pd.read_parquet("labels.parquet"), czsl.load("model").tag([f"photos/{path}" for path in PATHS])
    assert table["id"].tolist() == IDS
    assert table["state"].fillna("").tolist() == tags["state"].fillna("").tolist()
    assert table["probability"].tolist() == pytest.approx(tags["probability"].tolist(), abs=1e-5, nan_ok=True)
    assert len(list(tmp_path.iterdir())) == 5


@pytest.fixture
def _interrupted(predict, monkeypatch, run=Labeller.run):
    def first_two(self, loaded):
        if loaded[0].number == 2:
            raise KeyboardInterrupt
        return run(self, loaded)

    with monkeypatch.context() as patch:
        patch.setattr(Labeller, "run", first_two)
        assert predict("--out", "labels.csv") == 130


@pytest.mark.usefixtures("_interrupted")
@pytest.mark.parametrize(("change", "labelled"), [(None, 4), ("picture", 7), ("part", 5), ("flag", 8)])
def test_the_same_command_carries_on_and_uses_nothing_stale(predict, tmp_path, change, labelled):
    assert not (tmp_path / "labels.csv").exists()
    if change == "picture":
        shutil.copy("photos/20.png", "photos/4.png")
    if change == "part":
        min((tmp_path / "labels.csv.parts").iterdir()).write_bytes(b"\0\n" * 3)
    flags = ["--top", "2"] * (change == "flag")
    with encoded_pictures() as count:
        assert predict("--out", "labels.csv", *flags) == 2
    predict("--out", "unbroken.csv", *flags)
    assert (count(), (tmp_path / "labels.csv").read_text()) == (labelled, (tmp_path / "unbroken.csv").read_text())
    assert not (tmp_path / "labels.csv.parts").exists()


def test_no_password_of_a_listed_address_is_repeated(predict, tmp_path, capsys):
    (tmp_path / "photos/new.csv").write_text("path\nhttps://me:hunter2@127.0.0.1/a.png?sig=hunter2\n")
    assert (predict("--csv"), "hunter2" in "".join(capsys.readouterr())) == (2, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "photos/labels.csv"], "never overwritten"),
        (["--out", "labels.xlsx"], "must end in .csv or .jsonl or .parquet"),
        (["--out", "s3://bucket/labels.csv"], "a path on this machine"),
        (["--out", "labels.csv", "--json"], "give only one of"),
        (["--id-column", "sku"], "there is no column 'sku'"),
        (["--cpus-per-worker", "1"], "need --address"),
    ],
)
def test_wrong_flags_are_refused(predict, capsys, flags, message):
    assert (predict(*flags), message in capsys.readouterr().err) == (2, True)
