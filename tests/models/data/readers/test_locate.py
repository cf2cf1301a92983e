import shutil

import pytest

from czsl_models.errors import InputError
from tests.models.data.helpers import cases, examined, load, write_labels

WRITTEN = {
    "a bare id": "{}",
    "an id from pandas": "{}.0",
    "a name with no folder": "{}.ppm",
    "from the project's root": "data/shop/images/{}.ppm",
    "from another machine": "/home/ann/pictures/{}.ppm",
    "from Windows": "C:\\Users\\Ann\\pictures\\{}.ppm",
    "Label Studio": "/data/local-files/?d=my%20shop%2Fimages%2F{}.ppm",
    "a signed address": "https://example.invalid/bucket/{}.ppm?signature=a/b",
}


def rewritten(rows, form):
    return [[form.format(number), *row[1:]] for number, row in enumerate(rows)]


@pytest.mark.parametrize("form", WRITTEN)
def test_one_rule_finds_the_pictures_and_is_named(tmp_path, rows, clean, form):
    found = examined(write_labels(tmp_path, rewritten(rows, WRITTEN[form])))
    assert found.accept().fingerprint == clean
    (rule,) = cases(found.findings.warnings, "found by a rule")
    assert rule.endswith(f"is {tmp_path}/images/0.ppm")


@pytest.mark.parametrize("form", ["images/{}.ppm", "{}.ppm"])
def test_the_pictures_may_lie_beside_the_tables_folder(tmp_path, rows, clean, form):
    assert load(write_labels(tmp_path / "annotations", rewritten(rows, form))).fingerprint == clean


def test_a_rule_that_finds_only_some_of_what_another_finds_is_no_rival(tmp_path, rows, clean):
    listed = rewritten(rows, "data/shop/images/{}.ppm")
    (tmp_path / "rest").mkdir()
    for number in range(0, len(rows), 4):
        (tmp_path / f"images/{number}.ppm").rename(tmp_path / f"rest/{number}.ppm")
        listed[number][0] = f"data/shop/rest/{number}.ppm"
    assert load(write_labels(tmp_path, listed)).fingerprint == clean


def test_another_data_set_beside_the_table_is_not_searched(tmp_path, rows):
    (tmp_path / "images").rename(tmp_path / "other")
    with pytest.raises(InputError, match="every picture is missing"):
        load(write_labels(tmp_path / "mine", rewritten(rows, "{}.ppm")))


def test_two_rules_are_refused_and_the_flag_settles_it(tmp_path, rows, clean, monkeypatch):
    shutil.copytree(tmp_path / "images", tmp_path / "masks")
    table = write_labels(tmp_path, rewritten(rows, "{}"))
    with pytest.raises(InputError, match=r"(?s)several rules.*--pictures-in.*images.*masks"):
        load(table)
    monkeypatch.chdir(tmp_path.parent)
    for stated in ("masks", f"{tmp_path.name}/masks", str(tmp_path / "masks")):
        assert load(table, pictures_in=stated).splits["train"].paths[0] == tmp_path / "masks/0.ppm"
    with pytest.raises(InputError, match="'maks' is not a folder"):
        load(table, pictures_in="maks")


def test_a_link_to_the_same_pictures_is_no_second_rule(tmp_path, rows, clean):
    (tmp_path / "link").symlink_to("images")
    assert load(write_labels(tmp_path, rewritten(rows, "{}.ppm"))).fingerprint == clean


def test_a_picture_that_the_rule_misses_is_not_searched_for(tmp_path, rows):
    (tmp_path / "elsewhere").mkdir()
    shutil.move(tmp_path / "images/3.ppm", tmp_path / "elsewhere")
    faults = examined(write_labels(tmp_path, rewritten(rows, "{}"))).findings.faults
    assert cases(faults, "cannot be read") == [f"line 5: {tmp_path}/images/3.ppm: the file is missing"]


def test_addresses_with_no_local_pictures_are_refused_once(tmp_path, rows):
    with pytest.raises(InputError, match="its paths are addresses"):
        load(write_labels(tmp_path, rewritten(rows, "https://example.invalid/{}.jpg")))


def test_case_and_the_form_of_accents_do_not_matter_if_one_file_fits(tmp_path, rows, clean):
    (tmp_path / rows[0][0]).rename(tmp_path / "images/CAFE\u0301.PPM")
    rows[0][0] = "Images/café.ppm"
    assert load(write_labels(tmp_path, rows)).fingerprint == clean
    shutil.copy(tmp_path / rows[1][0], tmp_path / "images/Café.ppm")
    findings = examined(tmp_path).findings
    assert len(cases(findings.warnings, "fit several files")) == len(cases(findings.faults, "cannot be read")) == 1
