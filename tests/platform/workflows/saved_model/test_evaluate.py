"""What a run says of its winner is what `czsl predict` and `czsl evaluate` give."""

import csv
import json
from pathlib import Path

import pytest

import czsl
from czsl_platform import main
from tests.platform.commands import read_json
from tests.small import without_plots


@pytest.fixture(scope="module")
def run(small_keywords, tmp_path_factory):
    with without_plots():
        return czsl.train("probe", **small_keywords, epochs=4, out=tmp_path_factory.mktemp("evaluate") / "run")


@pytest.fixture
def evaluate(run, capsys):
    def call(data, *flags, code=0):
        assert main(["evaluate", str(run.folder / "best"), "--data", str(data), *map(str, flags)]) == code
        return capsys.readouterr()

    return call


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def batch(run, path, keep=lambda row: True, change=lambda row: row):
    """A table with no split, of some of the run's test pictures."""
    rows = [change(row) for row in read_csv(run.folder / "predictions.csv") if row["split"] == "test" and keep(row)]
    path.write_text("path,state,object\n" + "".join(f"{row['path']},{row['state']},{row['object']}\n" for row in rows))
    return rows


def test_the_last_line_the_banner_and_the_kept_predictions_are_those_of_predict(run, capsys):
    rows = read_csv(run.folder / "predictions.csv")
    for row, (best,) in zip(rows, run.model.predict([row["path"] for row in rows], top=1), strict=True):
        assert (row["predicted_state"], row["predicted_object"]) == (best.state, best.object)
        assert (row["right"] == "true") == ((row["state"], row["object"]) == (best.state, best.object))
    test = [row["right"] == "true" for row in rows if row["split"] == "test"]
    assert (len(rows), len(test)) == (80, 40)
    headline = f"predict`: {100 * sum(test) / len(test):.1f}% ("
    assert main(["resume", str(run.folder), "--in-process"]) == 0
    assert headline in capsys.readouterr().out.splitlines()[-1]
    assert headline.replace("`", "") in run.report.read_text()
    assert run.summary["best"]["default_world"] == read_json(run.folder / "best/model.json")["default_world"] == "open"
    assert all(
        Path(example["file"]).name in run.report.read_text()
        for example in read_json(run.folder / "insights.json")["successes"]
    )


def test_a_run_says_how_each_baseline_stands(small_flags, capsys):
    assert main(["train", "probe", *small_flags, "--epochs", "1", "--train.learning-rate", "1e-9"]) == 0
    output = capsys.readouterr().out
    assert "too few pairs to tell gda from the winner: gda leads by" in output
    assert "too few pairs to tell the untrained model from the winner: the winner leads by 0.0" in output
    assert "\n zero-shot " in output


def test_a_batch_is_scored_whole_as_predict_would(run, evaluate, tmp_path):
    rows = batch(run, tmp_path / "new.csv")
    found = json.loads(
        evaluate(tmp_path / "new.csv", "--split", "all", "--json", "--predictions", tmp_path / "p.csv").out
    )
    expected = run.summary["best"]["test"]["open"]
    assert {key: found[key] for key in expected} == expected | {"split": "all"}
    assert read_csv(tmp_path / "p.csv") == [row | {"split": "all"} for row in rows]


def test_a_batch_of_seen_pairs_has_accuracies_and_no_curve(run, evaluate, tmp_path):
    rows = batch(run, tmp_path / "new.csv", lambda row: row["seen"] == "true")
    found = json.loads(evaluate(tmp_path / "new.csv", "--split", "all", "--json").out)
    assert (found["auc"], found["unseen"], found["pictures"], found["unseen_pairs"]) == (None, None, 35, 0)
    assert found["at_saved_bias"]["accuracy"] == pytest.approx(100 * sum(row["right"] == "true" for row in rows) / 35)
    assert found["observed"]["interval"]["all"]
    assert (found["observed"]["unseen"], found["expected"]) == (None, None)
    assert "new pairs" not in evaluate(tmp_path / "new.csv", "--split", "all").out


def test_a_batchs_table_has_only_what_predict_gets_and_five_pictures_give_a_wide_interval(run, evaluate, tmp_path):
    rows = batch(run, tmp_path / "new.csv")
    tags = run.model.tag([row["path"] for row in rows])
    unseen = [row["right"] == "true" for row in rows if row["seen"] == "false"]
    printed = json.loads(evaluate(tmp_path / "new.csv", "--split", "all", "--json").out)
    observed = printed["observed"]
    low, high = observed["interval"]["unseen"]
    assert observed["unseen"] == pytest.approx(100 * sum(unseen) / 5)
    assert high - low > 50
    right = [
        (row["state"], row["object"]) == pair
        for row, pair in zip(rows, zip(tags["state"], tags["object"], strict=True), strict=True)
    ]
    assert observed["all"] == pytest.approx(100 * sum(right) / 40)
    (line,) = (
        line for line in evaluate(tmp_path / "new.csv", "--split", "all").out.splitlines() if "new pairs" in line
    )
    assert line.split()[:3] == ["new", "pairs", f"{observed['unseen']:.1f}"]
    assert "at the bias that suits it best" in evaluate(tmp_path / "new.csv", "--split", "all", "--topk", 2).out


def test_a_batch_whose_pairs_all_have_one_result_gets_no_interval_without_width(run, evaluate, tmp_path):
    batch(run, tmp_path / "new.csv", lambda row: row["seen"] == "true" and row["right"] == "false")
    printed = json.loads(evaluate(tmp_path / "new.csv", "--split", "all", "--json").out)
    assert printed["seen_pairs"] > 1
    assert (printed["at_saved_bias"]["accuracy"], printed["at_saved_bias"]["interval"]["accuracy"]) == (0, None)
    assert printed["observed"]["interval"]["all"][1] > 0


@pytest.mark.parametrize("world", ["closed", "open", "feasible"])
def test_a_batchs_accuracy_is_that_of_the_curve_at_the_saved_bias(run, evaluate, tmp_path, world):
    batch(run, tmp_path / "new.csv")
    printed = json.loads(evaluate(tmp_path / "new.csv", "--split", "all", "--world", world, "--json").out)
    for key, saved in {"all": "accuracy", "seen": "seen", "unseen": "unseen"}.items():
        assert printed["observed"][key] == pytest.approx(printed["at_saved_bias"][saved])


def test_names_that_the_model_lacks_are_counted_and_named_and_case_does_not_matter(run, evaluate, tmp_path):
    names = {"red": "mauve", "blue": "BLUE", "green": "green"}
    batch(run, tmp_path / "new.csv", change=lambda row: row | {"state": names[row["state"]]})
    output, errors = evaluate(tmp_path / "new.csv", "--split", "all", "--json")
    assert json.loads(output)["unknown"] == {"pictures": 10, "states": ["mauve"], "objects": []}
    assert json.loads(output)["pictures"] == 30
    printed = json.loads(output)
    assert printed["counted"] == 40
    assert printed["observed"]["all"] == pytest.approx(printed["at_saved_bias"]["accuracy"] * 0.75)
    assert "does not know 'mauve' in the column 'state', which 10 pictures have" in errors
    batch(run, tmp_path / "new.csv", change=lambda row: row | {"state": "mauve"})
    assert "which 40 pictures have" in evaluate(tmp_path / "new.csv", "--split", "all", code=2).err


@pytest.mark.parametrize(("world", "scale"), [("closed", "log"), ("open", "probability"), ("feasible", "log")])
def test_written_scores_give_czsl_score_the_same_figures(evaluate, data, tmp_path, capsys, monkeypatch, world, scale):
    monkeypatch.setattr("czsl_models.core.model.Model.pictures_at_once", 7)
    flags = ["--world", world, "--scale", scale, "--scores", tmp_path / "s.npz", "--json"]
    expected = json.loads(evaluate(data, *flags).out)
    assert main(["score", str(tmp_path / "s.npz"), "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert scored == {key: expected[key] for key in scored}


def test_a_split_refuses_the_flags_that_it_would_ignore(evaluate, data):
    assert "--unlabelled goes only with --split all" in evaluate(data, "--unlabelled", "red", code=2).err


def test_no_file_is_overwritten(evaluate, data):
    assert "is never overwritten" in evaluate(data, "--predictions", data / "labels.csv", code=2).err
