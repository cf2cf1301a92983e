"""What an earlier release stored still opens. `tests/format_1/README.md` says how it was made."""

import json
import shutil

import pytest

import czsl_models
from czsl_models.core.model import build_model
from czsl_models.core.saving import load_model
from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_models.training.checkpoint import latest_checkpoint
from czsl_models.training.loop import Reporter, train
from czsl_platform.cli.main import main
from tests.platform.commands import CZSL, assert_recorded_once, read_json, run
from tests.small import CPU


def test_a_model_gives_its_probabilities_without_its_run_or_data(format_1):
    expected = read_json(format_1 / "expected.json")
    pictures = [(format_1 / "data" / name).read_bytes() for name in expected]
    shutil.move(format_1 / "sweep/best", format_1 / "moved")
    for name in ("sweep", "data"):
        shutil.rmtree(format_1 / name)
    found = czsl_models.load(format_1 / "moved").predict(pictures, 9, "open")
    for predictions, chances in zip(found, expected.values(), strict=True):
        assert {f"{p.state} {p.object}": p.probability for p in predictions} == pytest.approx(chances, abs=1e-4)


@pytest.mark.parametrize("world", ["closed", "open", "feasible"])
def test_a_model_and_its_split_give_the_summarys_metrics(format_1, capsys, world):
    folder = format_1 / "sweep"
    assert (
        main(["evaluate", str(folder / "best"), "--data", str(folder / "split.csv"), "--world", world, "--json"]) == 0
    )
    found, stored = json.loads(capsys.readouterr().out), read_json(folder / "summary.json")["best"]["test"][world]
    assert found.pop("at_saved_bias") == pytest.approx(stored.pop("at_saved_bias"))
    assert {key: found[key] for key in stored} == pytest.approx(stored, abs=1e-3)


def test_a_checkpoint_trains_on_to_the_stored_losses(format_1):
    dataset = load_dataset(DataConfig(data=str(format_1 / "data")))
    stored = read_json(format_1 / "sweep/trials/0/trial.json")
    settings = load_model(format_1 / "sweep/best", CPU).model.settings.replace(stored["params"])
    start = latest_checkpoint(format_1)
    assert len(start.history) == 3
    model = build_model(settings, dataset.vocabulary, CPU)
    history = train(model, dataset.splits["train"], dataset.splits["val"], format_1 / "new", Reporter(), start)
    assert history[-1].losses == pytest.approx(stored["history"][-1]["losses"], rel=1e-3)


def test_a_sweep_and_a_study_get_a_report(format_1, monkeypatch):
    monkeypatch.chdir(format_1)
    assert main(["report", "sweep", "study"]) == 0
    page, summary = (format_1 / "comparison.html").read_text(), read_json(format_1 / "sweep/summary.json")
    assert f"test AUC of {summary['best']['test']['closed']['auc_exact']:.1f}" in page
    assert "The best row on validation, “probe”" in page


@pytest.mark.slow
def test_a_sweep_is_extended_but_not_with_other_data(format_1):
    before = read_json(format_1 / "sweep/summary.json")
    summary = json.loads(run(*CZSL, "resume", "sweep", "--trials", 2, "--json", cwd=format_1)[0])
    assert summary["trials"][0] == before["trials"][0]
    assert summary["trials"][1]["params"] != before["trials"][0]["params"]
    assert_recorded_once(summary, [trial["epochs"] for trial in summary["trials"]])

    table = format_1 / "data/labels.csv"
    table.write_text(table.read_text().replace("\n1.png,red,", "\n1.png,blue,"))
    _, errors = run(*CZSL, "resume", format_1 / "sweep", cwd=format_1.parent, code=2)
    assert "gone: 1.png, red, stripes, train" in errors
    assert "new: 1.png, blue, stripes, train" in errors


@pytest.mark.slow
def test_a_study_carries_on(format_1):
    before = read_json(format_1 / "study/summary.json")
    assert json.loads(run(*CZSL, "resume", "study", "--json", cwd=format_1)[0])["rows"] == before["rows"]
