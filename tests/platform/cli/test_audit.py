import csv
import json
import shutil

import pytest
from PIL import Image

from czsl_models.io.files import pack
from czsl_platform import main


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
