import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from czsl_models.evaluation import near_copies
from czsl_models.io.files import pack
from czsl_platform import main


@pytest.fixture
def audit(clip, tmp_path, monkeypatch, capsys):
    def run(*flags):
        assert main(["data", "audit", "photos", "--backbone", clip, "--pictures.size", "16", *flags]) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_a_wrong_label_comes_first_and_a_copy_in_another_split_is_found(audit, data, tmp_path):
    photos = shutil.copytree(data, tmp_path / "photos")
    Image.open(photos / "2.png").point(lambda value: 0.9 * value).save(photos / "<b>.png")
    shutil.copy(photos / "3.png", photos / "same split.png")
    header, first, *rows = csv.reader((photos / "labels.csv").read_text().splitlines())
    added = [["<b>.png", *rows[0][1:3], "test"], ["same split.png", *rows[1][1:]]]
    with (photos / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, [first[0], "blue", "bars", first[3]], *rows, *added])
    before, found = pack(photos), json.loads(audit("--json"))
    assert list(found["suspects"][0].values())[:5] == [str(photos / "1.png"), "blue", "bars", *first[1:3]]
    (copy,) = found["near_copies"]
    assert (copy["first"]["path"], copy["second"]["split"]) == (str(photos / "2.png"), "test")
    assert "blue bars" in audit("--out", "page.html")
    assert "&lt;b&gt;.png" in (tmp_path / "page.html").read_text()
    assert pack(photos) == before


def test_copies_are_the_same_however_few_similarities_are_held_at_once(monkeypatch):
    pictures = np.random.default_rng(0).integers(0, 255, (30, 16, 16, 3), np.uint8)
    pictures[[20, 29]] = pictures[[3, 4]] // 2
    whole = near_copies.near_copies(pictures, range(30))
    assert sorted((each.first, each.second) for each in whole) == [(3, 20), (4, 29)]
    monkeypatch.setattr(near_copies, "SIMILARITIES_AT_ONCE", 100)
    assert near_copies.near_copies(pictures, range(30)) == whole
