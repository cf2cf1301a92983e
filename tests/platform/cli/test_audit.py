import csv
import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from czsl_models.core.model import build_model
from czsl_models.core.settings import Settings
from czsl_models.io.files import pack
from czsl_models.tagging.training import first_pairs
from czsl_platform import main
from czsl_platform.workflows.audit import find_suspects
from tests.small import CPU
from tests.taggers import of_kind, write_table


@pytest.fixture
def audit(clip, tmp_path, monkeypatch, capsys):
    def run(*flags):
        assert main(["data", "audit", "photos", "--backbone", clip, "--pictures.size", "16", *flags]) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_a_wrong_label_comes_first_and_copies_are_found_across_and_within_splits(audit, data, tmp_path):
    photos = shutil.copytree(data, tmp_path / "photos")
    Image.open(photos / "2.png").point(lambda value: 0.9 * value).save(photos / "<b>.png")
    shutil.copy(photos / "3.png", photos / "same split.png")
    header, first, *rows = csv.reader((photos / "labels.csv").read_text().splitlines())
    added = [["<b>.png", *rows[0][1:3], "test"], ["same split.png", *rows[1][1:]]]
    with (photos / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, [first[0], "blue", "bars", first[3]], *rows, *added])
    before, found = pack(photos), json.loads(audit("--json"))
    assert list(found["suspects"][0].values())[:5] == [str(photos / "1.png"), "blue", "bars", *first[1:3]]
    copy, within = found["near_copies"]
    assert (within["second"]["path"], within["similarity"]) == (str(photos / "same split.png"), 1)
    assert (copy["first"]["path"], copy["second"]["split"]) == (str(photos / "2.png"), "test")
    printed = audit("--out", "page.html")
    assert "blue bars" in printed
    assert "Pictures that have copies: 2. Copies in another split than their picture: 1." in printed
    assert "&lt;b&gt;.png" in (tmp_path / "page.html").read_text()
    assert str(tmp_path) not in (tmp_path / "page.html").read_text()
    assert pack(photos) == before


def with_wrong_labels(table, column, rows):
    """Each of these rows gets the next row's label that differs from its own."""
    values = list(table.columns[column].values)
    for row in rows:
        values[row] = next(label for label in values[row:] if label != values[row])
    columns = list(table.columns)
    columns[column] = replace(columns[column], values=tuple(values))
    return replace(table, columns=tuple(columns))


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("label", ["--label", "Colour"]),
        ("set", ["--label", "Marks", "--empty", "none"]),
        ("mixed", ["--label", "Colour", "--label", "Size", "--label", "Marks", "--empty", "none"]),
    ],
)
def test_wrong_labels_are_found_in_any_columns(audit, taggers, tmp_path, kind, flags):
    table, planted = of_kind(taggers.early, kind), [3, 50, 120]
    (tmp_path / "photos").mkdir()
    write_table(with_wrong_labels(table, 0, planted), tmp_path / "photos/labels.csv")
    suspects = {suspect["path"]: suspect for suspect in json.loads(audit(*flags, "--json"))["suspects"][:20]}
    for row in planted:
        assert suspects[str(table.pictures.paths[row])]["column"] == table.columns[0].header


def test_every_picture_is_judged_if_the_table_is_large_or_has_one_group(taggers, clip, monkeypatch):
    monkeypatch.setattr("czsl_models.tagging.folds.ENOUGH_IF_TRAINED", 10)
    monkeypatch.setattr("czsl_models.tagging.folds.ENOUGH_PICTURES", 10)
    monkeypatch.setattr("czsl_platform.workflows.audit.MOST_SCORES", 400)
    planted = range(0, 180, 15)
    table = with_wrong_labels(of_kind(taggers.early, "label"), 0, planted)
    table = replace(table, pictures=replace(table.pictures, groups=("one",) * len(table)))
    model = build_model(Settings.parse({"model": {"name": "gda"}, "backbone": clip}), first_pairs(table)[1], CPU)
    suspects = find_suspects(model, table)
    assert {str(table.pictures.paths[row]) for row in planted} <= {suspect.path for suspect in suspects[:20]}


def test_a_table_too_small_for_folds_still_shows_its_copies(audit, taggers, tmp_path):
    table = of_kind(taggers.early, "label").take(range(8))
    copy = shutil.copy(table.pictures.paths[0], tmp_path / "copy.png")
    (tmp_path / "photos").mkdir()
    labels = write_table(table, tmp_path / "photos/labels.csv")
    labels.write_text(f"{labels.read_text()}{copy},red\n")
    printed = json.loads(audit("--label", "Colour", "--json"))
    assert (printed["suspects"], printed["near_copies"][0]["second"]["object"]) == ([], "red")
