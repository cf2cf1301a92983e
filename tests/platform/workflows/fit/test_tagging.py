"""A shop's table, from `czsl fit` to every way of asking its model."""

import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import czsl
from czsl_models.inference.export_check import open_session
from czsl_platform import main
from tests.catalogue import COLUMNS, HEADER, catalogue_rows, with_gaps, write_rows
from tests.platform.commands import read_json, through_mlflow
from tests.small import encoded_pictures

HEADERS = list(HEADER[1:])
COLUMN_FLAGS = ["--state-column", "colour", "--state_column=finish", "--object-column", "product"]


@pytest.fixture(scope="module")
def keywords(small_keywords):
    settings = {"pictures.size": 16, "model.held_out": 40}
    return {name: value for name, value in small_keywords.items() if name != "data"} | {"settings": settings}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return write_rows(folder / "shop.csv", with_gaps(catalogue_rows(folder, 200, noise=40), 0.1))


@pytest.fixture(scope="module")
def fitted(table, keywords, tmp_path_factory):
    columns = COLUMNS | {"state_column": ["colour", "finish"]}
    return czsl.fit(table, ["stack"], **keywords, **columns, out=tmp_path_factory.mktemp("fit") / "shop")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """The last is blank."""
    folder = tmp_path_factory.mktemp("new")
    Image.new("RGB", (16, 16), "white").save(folder / "white.png")
    return [*(row[0] for row in catalogue_rows(folder, 20, seed=1, noise=40)), str(folder / "white.png")]


@pytest.fixture
def predict(fitted, pictures, capsys):
    def output(*flags, code=0):
        capsys.readouterr()
        assert main(["predict", str(fitted.folder / "best"), *pictures, *map(str, flags)]) == code
        return capsys.readouterr()

    return output


def test_one_model_answers_by_the_users_headers_in_one_pass(fitted, pictures, predict):
    summary = fitted.summary
    assert list(summary["expected"]["labels"]) == list(fitted.model.headers) == HEADERS
    with encoded_pictures() as count:
        items = json.loads(predict("--json", "--precision", 0.9, "--top", 99).out)
        assert count() == len(pictures)
    for item in items:
        assert list(item["labels"]) == HEADERS
        for header, side in (("Colour", "state"), ("Product", "object")):
            sums = pd.DataFrame(item["predictions"]).groupby(side)["probability"].sum()
            assert item["labels"][header]["name"] == sums.idxmax()
            assert item["labels"][header]["probability"] == pytest.approx(sums.max())
    assert sum(item["labels"]["Finish"]["accepted"] for item in items) > 15
    assert (items[-1]["unfamiliar"], items[-1]["accepted"]) == (True, False)
    assert not any(label["accepted"] for label in items[-1]["labels"].values())


@pytest.mark.usefixtures("_quick_exports")
def test_python_tables_mlflow_and_onnx_give_the_same_answers(fitted, pictures, predict, tmp_path):
    items = json.loads(predict("--json", "--precision", 0.9).out)
    wanted = {
        key: np.array([[each[key] for each in item["labels"].values()] for item in items])
        for key in ("name", "probability", "accepted")
    }
    unfamiliar = [item["unfamiliar"] for item in items]

    predict("--precision", 0.9, "--top", 1, "--out", tmp_path / "tags.parquet")
    printed = pd.read_csv(io.StringIO(predict("--precision", 0.9, "--top", 1, "--csv").out))
    for tags in (fitted.model.tag(pictures, precision=0.9), pd.read_parquet(tmp_path / "tags.parquet"), printed):
        assert tags[HEADERS].to_numpy().tolist() == wanted["name"].tolist()
        assert tags[[f"{each}_accepted" for each in HEADERS]].to_numpy().tolist() == wanted["accepted"].tolist()
        assert tags["unfamiliar"].tolist() == unfamiliar

    served = through_mlflow(fitted, pictures, precision=0.9)
    assert [each["unfamiliar"] for each in served] == unfamiliar
    for key in ("name", "accepted"):
        assert [[label[key] for label in each["labels"].values()] for each in served] == wanted[key].tolist()

    assert main(["export", str(fitted.folder / "best"), "--out", str(tmp_path / "m.onnx"), "--precision", "0.9"]) == 0
    session = open_session(tmp_path / "m.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["czsl"])
    values = session.run(None, {"pictures": np.stack(list(map(fitted.model.pixels, pictures)))})
    outputs = {each.name: value for each, value in zip(session.get_outputs(), values, strict=True)}
    assert outputs["unfamiliar"].tolist() == unfamiliar
    assert outputs["accepted"][:, :-1].tolist() == wanted["accepted"].tolist()
    for column, label in enumerate(about["labels"]):
        found = outputs[label["output"]]
        assert np.take(label["names"], found.argmax(1)).tolist() == wanted["name"][:, column].tolist()
        np.testing.assert_allclose(found.max(1), wanted["probability"][:, column], atol=1e-3)
        least = next((probability for precision, probability in label["thresholds"] if precision >= 0.9), 2)
        assert ((found.max(1) >= least) & ~outputs["unfamiliar"]).tolist() == wanted["accepted"][:, column].tolist()


def test_a_precision_that_is_out_of_reach_accepts_nothing_and_says_so(predict):
    output, errors = predict("--precision", 0.999)
    assert "no threshold reaches a precision of 99.9% for 'Colour' or 'Finish'" in " ".join(errors.split())
    assert ("accepted" in output, "unsure" in output, "unfamiliar" in output) == (False, True, True)
    assert "such as 0.95" in predict("--precision", 95, code=2).err
    assert "not one state and one object" in predict("--world", "closed", code=2).err


def test_the_report_has_each_labels_table_and_the_suspects_pictures(fitted):
    page = fitted.report.read_text()
    assert f"both Colour and Product right for {fitted.summary['expected']['all']:.1f}%" in page
    assert all(f"Results by {header}" in page for header in HEADERS)
    assert 'alt="Precision against coverage"' in page
    results = fitted.summary["fit"]
    assert page.count("data:image/jpeg") == len(results["suspects"]) + 4 * len(results["mistakes"]) > 0
    assert "Colour" in fitted._repr_html_()


def test_it_resumes_refits_and_is_compared_from_its_own_table_if_the_users_is_gone(fitted, table, tmp_path, pictures):
    copy = shutil.copytree(fitted.folder, tmp_path / "copy")
    shutil.rmtree(copy / "best")
    moved = table.rename(table.with_name("moved.csv"))
    try:
        resumed, refitted = czsl.resume(copy, tracking_uri=fitted.summary["mlflow"]["tracking_uri"]), czsl.refit(copy)
    finally:
        moved.rename(table)
    assert resumed.summary["expected"] == fitted.summary["expected"]
    for model in (resumed.model, refitted):
        pd.testing.assert_frame_equal(model.tag(pictures, precision=0.8), fitted.model.tag(pictures, precision=0.8))
    flags = ["--out", str(tmp_path / "both.html"), "--export", str(tmp_path / "tables")]
    assert main(["report", str(copy), str(fitted.folder), *flags]) == 0
    assert (tmp_path / "tables/1-copy/label-3.csv").exists()


def test_flags_of_columns_may_be_repeated_in_a_fit_and_not_in_an_experiment(table, clip, capsys):
    assert main(["fit", str(table), *COLUMN_FLAGS, "--backbone", clip, "--dry-run"]) == 0
    config = json.loads(capsys.readouterr().out)
    assert (config["state_column"], list(config["models"])) == (["colour", "finish"], ["stack", "gda"])
    for words in (["train", "stack", "--data", table], ["fit", table, "eva", "--backbone", clip]):
        assert main([*map(str, words), *COLUMN_FLAGS]) == 2
        assert "attribute" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "message"), [("same", "only the value 'same'"), ("{}", "a different value in every row"), ("", "is empty")]
)
def test_a_column_that_cannot_be_learned_is_refused_by_name(table, keywords, tmp_path, cell, message):
    _, *rows = csv.reader(table.read_text().splitlines())
    changed = write_rows(tmp_path / "t.csv", [[*row[:2], cell.format(n), row[3]] for n, row in enumerate(rows)])
    with pytest.raises(czsl.InputError, match=f"the column 'Finish' .*{message}"):
        czsl.fit(changed, **keywords, state_column=["colour", "finish"], object_column="product", dry_run=True)


def test_a_long_tail_needs_no_folds_of_pairs_and_evaluate_agrees_with_predict(table, keywords, tmp_path, capsys):
    _, *rows = csv.reader(table.read_text().splitlines())
    rows = [
        [path, f"={colour or 'red'} {n % 4}", "", f"{name or 'cap'} {n % 3}"]
        for n, (path, colour, _, name) in enumerate(rows[1:])
    ]
    tail = write_rows(tmp_path / "tail.csv", rows, ("path", "=seen", "finish", "probability"))
    columns = {"state_column": "=seen", "object_column": "probability"}
    fit = czsl.fit(tail, **keywords, **columns, out=tmp_path / "run")
    assert not fit.summary["expected"]["pairs_held_out"]
    assert read_json(fit.folder / "spec.json")["rows"]["gda"]["model.zero_shot_weight"] == 0

    tags = fit.model.tag([row[0] for row in rows])
    assert {"=seen", "probability_label", "probability_label_probability"} < set(tags)
    flags = ["--data", str(tail), "--split", "all", "--state-column", "=seen", "--object-column", "probability"]
    capsys.readouterr()
    assert main(["evaluate", str(fit.folder / "best"), *flags, "--json"]) == 0
    right = (tags[["state", "object"]].to_numpy() == np.array(rows)[:, [1, 3]]).all(1)
    assert json.loads(capsys.readouterr().out)["at_saved_bias"]["accuracy"] == pytest.approx(100 * right.mean())
    assert main(["predict", str(fit.folder / "best"), rows[0][0], "--csv"]) == 0
    assert ",'=seen," in capsys.readouterr().out
    with pytest.raises(czsl.InputError, match="only if every pair competes"):
        fit.model.tag([rows[0][0]], precision=0.9, candidates="closed")


def test_flags_beat_the_columns_of_a_config_file(fitted, table):
    given = {"config": fitted.folder / "config.json", "state_column": "finish", "dry_run": True}
    assert czsl.fit(table, ["stack"], **given).config["state_column"] == ["finish"]
