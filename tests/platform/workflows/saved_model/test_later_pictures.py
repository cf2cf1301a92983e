"""`czsl evaluate` and `czsl compare` on later pictures, for models from a fit."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import czsl_models
from czsl_models.saved.model import load_model, save_model
from czsl_models.saved.tagging_results import Accuracies
from czsl_models.tagging.rates import Hits
from czsl_platform import main
from czsl_platform.workflows.saved_model.later_pictures import verdict_of
from tests.catalogue import product_rows, write_rows
from tests.release.stored import unpack
from tests.small import CPU
from tests.taggers import of_kind, save_tagger, write_table

RELEASE = Path(__file__).parents[3] / "release/4c7f3cc/stored.zip"


@pytest.fixture
def run(capsys):
    def call(*words, code=0):
        capsys.readouterr()
        assert main(list(map(str, words))) == code
        return capsys.readouterr()

    return call


@pytest.fixture
def evaluate(run):
    def call(model, data, *flags):
        output, errors = run("evaluate", model, "--data", data, *flags, "--json")
        return json.loads(output), errors

    return call


@pytest.fixture
def later(taggers, tmp_path):
    return write_table(of_kind(taggers.later, "mixed"), tmp_path / "later.csv")


@pytest.fixture(scope="module")
def pair_model(taggers, tmp_path_factory):
    table = replace(taggers.early, columns=taggers.early.columns[:2])
    return save_tagger(table, taggers.backbone, tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def colour_blind(taggers, tmp_path_factory):
    """A model of the colour alone, which was taught that green things are red."""
    colours = taggers.early.columns[0]
    values = tuple(label if label != (1,) else (2,) for label in colours.values)
    colours = replace(
        colours, header="colour", names=("Blue", "Red"), values=tuple((label // 2,) for (label,) in values)
    )
    return save_tagger(replace(taggers.early, columns=(colours,)), taggers.backbone, tmp_path_factory.mktemp("blind"))


def save_with_rules(model, folder, **changes):
    saved = load_model(model, CPU)
    tagger = replace(saved.tagger, rules=saved.tagger.rules.model_copy(update=changes))
    save_model(replace(saved, tagger=tagger), folder)
    return folder


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def rewritten(path, change):
    rows = [change(row) for row in read_csv(path)]
    return write_rows(path, [row.values() for row in rows], list(rows[0]))


@pytest.mark.parametrize("kind", ["label", "set", "mixed"])
def test_the_observed_figures_are_those_of_predict(taggers, later, evaluate, run, tmp_path, kind):
    write_table(of_kind(taggers.later, kind), later)
    printed, _ = evaluate(taggers[kind], later, "--predictions", tmp_path / "answers.csv")
    assert printed["observed"].keys() == printed["expected"].keys() == Accuracies.model_fields.keys()
    assert (printed["counted"], printed["trained_on"]) == (60, 0)
    rows, model = read_csv(later), czsl_models.load(taggers[kind])
    tags, answers = model.tag([row["path"] for row in rows], precision=0.9), read_csv(tmp_path / "answers.csv")
    for header in model.headers:
        labels = np.array([row[header] for row in rows])
        is_labelled, is_right = labels != "NA", (tags[header] == labels).fillna(False).to_numpy(bool)
        rate = printed["observed"]["labels"][header]
        assert (rate["pictures"], rate["value"]) == (
            is_labelled.sum(),
            pytest.approx(100 * is_right[is_labelled].mean()),
        )
        assert [row[f"{header}_right"] == "true" for row in answers] == is_right.tolist()
        (at_90,) = (item for item in printed["thresholds"] if (item["header"], item["precision"]) == (header, 90))
        is_accepted = tags[f"{header}_accepted"].to_numpy(bool)[is_labelled]
        assert at_90["observed_coverage"] == pytest.approx(100 * is_accepted.mean())
        assert at_90["observed_precision"]["value"] == pytest.approx(100 * is_right[is_labelled][is_accepted].mean())
    text = run("evaluate", taggers[kind], "--data", later).out
    assert "LOWER" not in text
    assert ("scratch" in text, "within one step" in text) == (kind != "label", kind == "mixed")


def test_a_broken_promise_is_named(taggers, later, evaluate, run):
    rewritten(later, lambda row: row | {"Colour": row["Colour"].replace("green", "red")})
    printed, _ = evaluate(taggers["mixed"], later)
    assert (printed["verdicts"]["all"], printed["verdicts"]["labels"]["Colour"]) == ("lower", "lower")
    assert printed["verdicts"]["labels"]["Size"] != "lower"
    text = run("evaluate", taggers["mixed"], "--data", later).out
    (conclusion,) = (line for line in text.splitlines() if line.startswith("The promise does not hold"))
    assert "; Colour; Colour at " in conclusion


def test_a_true_promise_is_seldom_called_broken_and_a_false_one_nearly_always():
    random = np.random.default_rng(0)

    def figure(accuracy, pictures):
        rate = Hits(random.random(pictures) < accuracy, np.ones(pictures), np.arange(pictures)).rate()
        return rate.value, rate.interval

    def share_called_lower(accuracy, pictures):
        return np.mean([verdict_of(*figure(0.8, 1000), *figure(accuracy, pictures)) == "lower" for _ in range(300)])

    assert max(share_called_lower(0.8, 20), share_called_lower(0.8, 2000)) < 0.04
    assert share_called_lower(0.65, 300) > 0.95


def test_pictures_that_were_trained_on_are_left_out(taggers, later, evaluate, run, tmp_path):
    alone, _ = evaluate(taggers["mixed"], later)
    early = write_table(of_kind(taggers.early, "mixed").take(range(30)), tmp_path / "early.csv")
    rows = read_csv(early) + read_csv(later)
    both = write_rows(tmp_path / "both.csv", [row.values() for row in rows], list(rows[0]))
    printed, errors = evaluate(taggers["mixed"], both, "--predictions", tmp_path / "answers.csv")
    assert "was trained on 30 of these 90 pictures" in errors
    assert (printed["trained_on"], printed["observed"]["all"]) == (30, alone["observed"]["all"])
    assert printed["observed"]["labels"]["Size"]["pictures"] == 60
    assert len(read_csv(tmp_path / "answers.csv")) == 90
    assert run("evaluate", taggers["mixed"], "--data", early).out.endswith("the figures mean nothing.\n")


def test_a_table_may_lack_a_column_and_have_new_names(taggers, later, evaluate, run):
    rewritten(later, lambda row: {"path": row["path"], "COLOUR": row["Colour"].replace("red", "pink").upper()})
    printed, errors = evaluate(taggers["mixed"], later)
    observed, pink = printed["observed"], later.read_text().count(",PINK")
    assert (observed["all"], observed["labels"]["Size"], observed["labels"]["Marks"]) == (None, None, None)
    assert 0 < observed["labels"]["Colour"]["value"] <= 100 - 100 * pink / 60 + 1e-9
    assert {item["header"] for item in printed["thresholds"]} == {"Colour"}
    assert f"does not know 'PINK' in the column 'Colour', which {pink} pictures have" in errors
    assert "Size" not in run("evaluate", taggers["mixed"], "--data", later).out


def test_a_value_off_the_scale_is_refused(taggers, later, run):
    rewritten(later, lambda row: row | {"Size": row["Size"].replace("large", "huge")})
    assert "scale lacks: huge" in run("evaluate", taggers["mixed"], "--data", later, code=2).err
    run("evaluate", taggers["mixed"], "--data", later, "--unlabelled", "huge")


def test_the_flags_of_the_fit_are_remembered_where_the_table_has_their_columns(taggers, later, evaluate, tmp_path):
    options = {"path_column": "shot", "group_column": "sender", "unlabelled": ["Not sure"], "label": ["Colour"]}
    save_with_rules(taggers["label"], tmp_path / "model", table_options=options)
    rows = [[row["path"], row["Colour"], number % 3, number] for number, row in enumerate(read_csv(later))]
    rows[0][1] = "Not sure"

    def rate(header, *flags):
        printed, _ = evaluate(tmp_path / "model", write_rows(later, rows, header), *flags)
        return printed["observed"]["labels"]["Colour"]

    by_sender = rate(["shot", "Colour", "sender", "id"])
    without_senders = rate(["shot", "Colour", "other", "id"])
    assert by_sender["pictures"] == 59
    assert by_sender["interval"][0] < without_senders["interval"][0] - 10
    assert rate(["path", "Colour", "sender", "id"]) == by_sender
    assert rate(["shot", "Tint", "sender", "id"], "--group-column", "id", "--label", "Tint") == without_senders


def test_columns_of_0_and_1_are_read_by_the_remembered_flags(taggers, pair_model, later, evaluate, tmp_path):
    expected = evaluate(pair_model, later)[0]["observed"]
    names = ["blue", "green", "red", "small", "medium", "large"]
    rewritten(later, lambda row: {"path": row["path"]} | {name: int(name in row.values()) for name in names})
    options = {"state_column": ["blue,green,red"], "object_column": "small,medium,large"}
    model = save_with_rules(pair_model, tmp_path / "model", table_options=options)
    assert evaluate(model, later)[0]["observed"] == expected


def test_shots_of_one_thing_widen_the_interval_if_the_fit_found_any(taggers, evaluate, tmp_path):
    rows = [[path, colour] for path, colour, *_ in product_rows(tmp_path, 30, shots=4)]
    table = write_rows(tmp_path / "shots.csv", rows, ["path", "Colour"])
    with_shots = save_with_rules(taggers["label"], tmp_path / "model", expected=Accuracies(shots=10, things=5))
    narrow, wide = (
        evaluate(model, table)[0]["observed"]["interval"]["all"] for model in (taggers["label"], with_shots)
    )
    assert np.ptp(wide) > 1.4 * np.ptp(narrow)


def test_a_model_of_pairs_keeps_the_papers_figures_and_others_refuse_them(taggers, pair_model, later, evaluate, run):
    answers = later.with_name("answers.csv")
    printed, _ = evaluate(pair_model, later, "--split", "all", "--predictions", answers)
    assert printed["at_saved_bias"]["accuracy"] == pytest.approx(printed["observed"]["all"])
    assert "predicted_state" in read_csv(answers)[0]
    assert evaluate(pair_model, later)[0] == printed
    assert evaluate(pair_model, later, "--world", "closed")[0]["thresholds"] == []
    for flags in (["--split", "test"], ["--topk", 2], ["--world", "closed"], ["--scores", later.with_suffix(".npz")]):
        assert "the papers' figures need" in run("evaluate", taggers["set"], "--data", later, *flags, code=2).err


def test_one_picture_gives_wide_intervals(taggers, pair_model, later, evaluate):
    write_table(of_kind(taggers.later, "mixed").take([0]), later)
    for model in (taggers["mixed"], pair_model):
        assert evaluate(model, later)[0]["observed"]["interval"]["all"][0] < 5


def test_a_model_of_4c7f3cc_takes_its_promise_and_its_pictures_from_its_run(evaluate, tmp_path):
    unpack(RELEASE, tmp_path)
    model, data = tmp_path / "runs/fit/best", tmp_path / "shop.csv"
    printed, errors = evaluate(model, data)
    assert printed["expected"]["all"] == json.loads(model.with_name("summary.json").read_text())["expected"]["all"]
    assert printed["all_trained_on"]
    assert "the figures mean nothing" in errors
    printed, errors = evaluate(shutil.copytree(model, tmp_path / "best"), data)
    assert (printed["expected"], printed["trained_on"]) == (None, None)
    assert printed["thresholds"]
    assert errors.count("czsl cannot tell") == 2


def test_two_models_are_compared_in_the_columns_that_they_share(taggers, colour_blind, later, evaluate, run):
    words = ["compare", taggers["mixed"], colour_blind, "--data", later]
    printed = json.loads(run(*words, "--json").out)
    old, new = (evaluate(model, later)[0]["observed"]["labels"] for model in (taggers["mixed"], colour_blind))
    result = printed["labels"]["colour"]
    assert (list(printed["labels"]), printed["not_compared"]) == (["colour"], ["Size", "Marks"])
    assert result["difference"]["mean"] == pytest.approx(new["colour"]["value"] - old["Colour"]["value"])
    assert (result["difference"]["interval"][1] < 0, result["better"]) == (True, "old")
    assert printed["overall"] == result

    paths = [row["path"] for row in read_csv(later)]
    first = czsl_models.load(taggers["mixed"]).tag(paths)["Colour"]
    second = czsl_models.load(colour_blind).tag(paths)["colour"].str.lower()
    assert {item["path"] for item in printed["disagreements"]} == set(np.array(paths)[first != second])
    assert run(*words).out.endswith("The old model is better for colour.\n")


def test_a_comparison_leaves_out_what_either_model_was_trained_on(taggers, pair_model, later, run, tmp_path):
    newer = save_tagger(of_kind(taggers.later, "mixed").take(range(40)), taggers.backbone, tmp_path / "newer")
    for old, new in ((pair_model, newer), (newer, pair_model)):
        output, errors = run("compare", old, new, "--data", later, "--json")
        printed = json.loads(output)
        assert (printed["pictures"], printed["trained_on"], printed["overall"]["new"]["pictures"]) == (20, 40, 20)
        assert "was trained on 40 of these 60 pictures" in errors


def test_models_of_experiments_are_compared_too_and_a_run_tells_its_train_pictures(run, tmp_path):
    unpack(RELEASE, tmp_path)
    models, data = (tmp_path / "models/probe", tmp_path / "runs/training/best"), tmp_path / "data"
    output, errors = run("compare", *models, "--data", data, "--json")
    splits = [row["split"] for row in read_csv(data / "labels.csv")]
    assert json.loads(output)["overall"]["new"]["pictures"] == len(splits) - splits.count("train")
    assert f"cannot tell whether {models[0]} was trained on" in errors


def test_a_model_does_not_differ_from_itself(taggers, later, run):
    text = run("compare", taggers["mixed"], taggers["mixed"], "--data", later).out
    assert text.endswith("differ: 0\nThese pictures do not show that either model is better.\n")


@pytest.mark.parametrize(
    ("wins", "pictures", "is_clear"), [(1, 1, False), (3, 3, False), (5, 250, False), (7, 250, True)]
)
def test_a_few_wins_are_no_clear_lead(wins, pictures, is_clear):
    """An exact sign test needs six."""
    old = Hits(np.arange(pictures) >= wins, np.ones(pictures), np.arange(pictures))
    low, high = replace(old, right=np.ones(pictures, bool)).lead_over(old.right).interval
    assert low <= 100 * wins / pictures <= high
    assert (low > 0) == is_clear


def test_a_comparison_refuses_anything_but_two_models_that_share_a_column(taggers, later, run):
    model = taggers["label"]
    refusals = {
        "give two saved models, not 1": [model],
        "give two saved models, not 3": [model, model, model],
        "'gda' is not a saved model": [model, "gda"],
        "A run keeps its model in RUN/best": [model.parent, model.parent],
        "the models share no column": [model, taggers["set"]],
    }
    for message, words in refusals.items():
        assert message in run("compare", *words, "--data", later, code=2).err
