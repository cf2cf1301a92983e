"""Attributes that only some products have, and batches unlike the training set, in every way of asking a model."""

import io
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import czsl
from czsl_models.inference.answers import warn_of_unfamiliar_batch
from czsl_models.inference.export_check import open_session, run_file
from czsl_platform import main
from tests.catalogue import HEADER, catalogue_rows, write_rows
from tests.platform.commands import through_mlflow
from tests.small import without_plots

WARNING = "are unfamiliar, against 2%"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return catalogue_rows(tmp_path_factory.mktemp("shop"), 240)


@pytest.fixture(scope="module")
def lacking(rows):
    """The product that has no colour, and the one that has no finish."""
    _, (without_colour, _), (without_finish, _) = Counter(row[3] for row in rows).most_common(3)
    return {"Colour": without_colour, "Finish": without_finish}


@pytest.fixture(scope="module")
def fitted(rows, lacking, small_keywords, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    sparse = [
        [path, "" if name == lacking["Colour"] else colour, "" if name == lacking["Finish"] else finish, name]
        for path, colour, finish, name in rows
    ]
    grouped = [[*row, number] for number, row in enumerate(sparse)]  # drawn from one template, they look like shots
    keywords = small_keywords | {"data": write_rows(folder / "shop.csv", grouped, (*HEADER, "group"))}
    keywords["settings"] = {"pictures.size": 16}
    with without_plots():
        return czsl.fit(**keywords, state_column=["colour", "finish"], object_column="product", out=folder / "run")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return [row[0] for row in catalogue_rows(tmp_path_factory.mktemp("new"), 40, seed=1)]


@pytest.fixture(scope="module")
def strange(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strange")
    for level in range(250, 256):
        Image.new("RGB", (16, 16), (level,) * 3).save(folder / f"{level}.png")
    return sorted(map(str, folder.iterdir()))


@pytest.fixture(scope="module")
def served(fitted, pictures, strange):
    """MLflow's answers for the usual batch, and for the strange one."""
    return [through_mlflow(fitted, batch, precision=0.8) for batch in (pictures, strange)]


@pytest.fixture
def predict(fitted, capsys):
    def output(*words):
        capsys.readouterr()
        assert main(["predict", str(fitted.folder / "best"), *map(str, words), "--precision", "0.8"]) == 0
        return capsys.readouterr()

    return output


@pytest.fixture
def items(predict, pictures):
    return json.loads(predict(*pictures, "--json", "--top", 99).out)


def names_of(items, header):
    return [item["labels"][header]["name"] for item in items]


@pytest.mark.parametrize("header", ["Colour", "Finish"])
def test_an_attribute_that_a_product_lacks_has_no_answer_and_is_never_accepted(items, lacking, header):
    lacks = [name == lacking[header] for name in names_of(items, "Product")]
    assert [name is None for name in names_of(items, header)] == lacks
    labels = [item["labels"][header] for item in items]
    assert {(label["probability"], label["accepted"]) for label in labels if label["name"] is None} == {(0, False)}
    assert any(label["accepted"] for label in labels)


def test_a_product_with_no_state_is_one_candidate_and_is_never_accepted_as_a_pair(items, lacking):
    for item in items:
        (merged,) = (pair for pair in item["predictions"] if pair["object"] == lacking["Colour"])
        assert [pair for pair in item["predictions"] if pair["state"] is None] == [merged]
        assert sum(pair["probability"] for pair in item["predictions"]) == pytest.approx(1)
        if item["labels"]["Product"]["name"] == lacking["Colour"]:
            assert merged["probability"] == pytest.approx(item["labels"]["Product"]["probability"])
    assert {item["accepted"] for item in items if item["predictions"][0]["state"] is None} == {False}
    assert any(item["accepted"] for item in items)


def test_python_tables_and_mlflow_leave_the_same_answers_out(fitted, pictures, items, predict, served, tmp_path):
    predict(*pictures, "--top", 1, "--out", tmp_path / "tags.parquet")
    printed = pd.read_csv(io.StringIO(predict(*pictures, "--top", 1, "--csv").out))
    for tags in (fitted.model.tag(pictures, precision=0.8), pd.read_parquet(tmp_path / "tags.parquet"), printed):
        assert tags["state"].isna().tolist() == [item["predictions"][0]["state"] is None for item in items]
        for header in ("Colour", "Finish"):
            assert tags[header].isna().tolist() == [name is None for name in names_of(items, header)]
            assert not tags[f"{header}_accepted"][tags[header].isna()].any()
    for header in ("Colour", "Finish"):
        assert names_of(served[0], header) == names_of(items, header)
    assert predict(*pictures).out.split().count("-") == sum(
        names_of(items, h).count(None) for h in ("Colour", "Finish")
    )


@pytest.mark.usefixtures("_quick_exports")
def test_the_export_leaves_the_same_answers_out(fitted, pictures, items, tmp_path):
    file = tmp_path / "model.onnx"
    assert main(["export", str(fitted.folder / "best"), "--out", str(file), "--precision", "0.8"]) == 0
    about = json.loads(open_session(file).get_modelmeta().custom_metadata_map["czsl"])
    outputs = run_file(file, [np.stack(list(map(fitted.model.pixels, pictures)))])
    for label in about["labels"]:
        rows = outputs[label["output"]]
        assert [label["names"][row.argmax()] if row.any() else None for row in rows] == names_of(items, label["header"])
    verdicts = [[*(label["accepted"] for label in item["labels"].values()), item["accepted"]] for item in items]
    assert outputs["accepted"].tolist() == verdicts
    for item, row in zip(items, outputs["probabilities"], strict=True):
        expected = {(pair["state"], pair["object"]): pair["probability"] for pair in item["predictions"]}
        assert dict(zip(map(tuple, about["pairs"]), row, strict=True)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("unfamiliar", "pictures", "warns"),
    [
        (0, 0, False),
        (1, 1, False),
        (2, 10, False),
        (500, 10_000, False),
        (2, 2, True),
        (10, 100, True),
        (89, 100, True),
    ],
)
def test_a_batch_is_strange_if_a_tenth_is_unfamiliar_and_that_is_no_chance(unfamiliar, pictures, warns):
    assert bool(warn_of_unfamiliar_batch(unfamiliar, pictures)) == warns


def test_python_and_mlflow_warn_of_a_strange_batch_alone(fitted, pictures, strange, served, caplog):
    for method in (fitted.model.tag, fitted.model.predict):
        caplog.clear()
        method(pictures)
        assert WARNING not in caplog.text
        method(strange)
        assert caplog.text.count(f"6 of these 6 pictures (100%) {WARNING}") == 1
    assert {row["warning"] for row in served[0]} == {None}
    assert all(WARNING in row["warning"] for row in served[1])


def test_the_command_warns_once_for_all_shards(predict, pictures, strange, tmp_path, monkeypatch):
    monkeypatch.setattr("czsl_models.data.store.SHARD_ROWS", 3)
    for flags in ([], ["--json"], ["--out", tmp_path / "tags.csv"]):
        assert predict(*strange, *pictures[:10], *flags).err.count("of these 16 pictures") == 1
    assert WARNING not in predict(*pictures).err


def test_evaluate_counts_what_predict_gets_and_warns_of_a_strange_batch(rows, strange, small, tmp_path, capsys):
    columns = {"state_column": "colour", "object_column": "product"}
    keywords = small | {"data": write_rows(tmp_path / "shop.csv", rows[:100]), "settings": {"pictures.size": 16}}
    fit = czsl.fit(**keywords, **columns, models="gda", folds=None)
    batch = [[path, colour, name] for path, colour, _, name in rows[100:130]]
    batch += [[path, "mauve", rows[0][3]] for path in strange]
    write_rows(tmp_path / "new.csv", batch, ("path", "state", "object"))
    capsys.readouterr()
    assert main(["evaluate", str(fit.folder / "best"), "--data", "new.csv", "--split", "all", "--json"]) == 0
    output, errors = capsys.readouterr()
    assert WARNING in errors

    printed, truth = json.loads(output), np.array(batch)
    tags = fit.model.tag(truth[:, 0])
    is_right = (tags[["state", "object"]].to_numpy() == truth[:, 1:]).all(1)
    assert 0 < printed["observed"]["all"] == pytest.approx(100 * is_right.mean())
    assert printed["unfamiliar"] == tags["unfamiliar"].sum() >= len(strange)
