import shutil

import pytest

from czsl_models.data.findings import Findings
from czsl_models.data.readers.picture_list import list_pictures
from czsl_models.data.tables.columns import PictureColumns
from czsl_models.errors import InputError
from tests.models.data.helpers import HEADER, cases, examined, load, write, write_labels

WRITTEN = {
    "a bare id": "{}",
    "an id from pandas": "{}.0",
    "a name with no folder": "{}.ppm",
    "from the project's root": "data/shop/images/{}.ppm",
    "from another machine": "/home/ann/pictures/{}.ppm",
    "from Windows": "C:\\Users\\Ann\\pictures\\{}.ppm",
    "Label Studio": "/data/local-files/?d=my%20shop%2Fimages%2F{}.ppm",
    "an upload to Label Studio": "/data/upload/3/cfcd2084-{}.ppm",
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


def deal_out(tmp_path, rows, folders):
    for number, row in enumerate(rows):
        folder = tmp_path / folders[number % len(folders)]
        folder.mkdir(parents=True, exist_ok=True)
        (tmp_path / row[0]).rename(folder / f"{number}.ppm")


@pytest.mark.parametrize(
    ("written", "actual"),
    [
        ("batch-2", "batch-1"),
        ("new", "old"),
        ("batch-2/images", "batch-1/images"),
        ("batch-2", "images"),
        ("batch-2", "."),
        ("images", "masks"),
        ("/home/ann/batch-2", "batch-1"),
        ("D:\\batch-2", "batch-1"),
    ],
)
def test_another_folders_pictures_are_only_offered(tmp_path, rows, clean, written, actual):
    deal_out(tmp_path, rows, [actual])
    table = write_labels(tmp_path, rewritten(rows, f"{written}/{{}}.ppm"))
    listed = list(list_pictures(str(table), PictureColumns(), findings := Findings()))
    assert not any(picture.source.exists() for picture in listed)
    (offer,) = cases(findings.warnings, "lie in another folder than the table says")
    with pytest.raises(InputError, match="every picture is missing"):
        load(table)
    assert load(table, pictures_in=offer.partition("--pictures-in ")[2]).fingerprint == clean


@pytest.mark.parametrize("written", ["{}.ppm", "shop/{}.ppm", "export/shop/{}.ppm", "/home/ann/shop/{}.ppm"])
def test_a_folder_of_the_name_that_the_paths_give_is_taken(tmp_path, rows, clean, written):
    deal_out(tmp_path, rows, ["download/shop"])
    table = write_labels(tmp_path / "download", rewritten(rows, written))
    assert load(table).fingerprint == clean


@pytest.mark.parametrize(
    "folders",
    [["Images1", "Images1", "Images2"], ["Images1"] * 17 + ["Images2"], [f"part_{part}/images" for part in range(4)]],
)
def test_pictures_may_be_spread_over_numbered_folders(tmp_path, rows, clean, folders):
    deal_out(tmp_path, rows, folders)
    assert load(write_labels(tmp_path, rewritten(rows, "{}.ppm"))).fingerprint == clean


def test_paths_that_name_one_numbered_folder_are_found_only_there(tmp_path, rows, clean):
    deal_out(tmp_path, rows, ["batch-2"])
    (tmp_path / "batch-1").mkdir()
    assert load(write_labels(tmp_path, rewritten(rows, "/home/ann/batch-2/{}.ppm"))).fingerprint == clean
    with pytest.raises(InputError, match="every picture is missing"):
        load(write_labels(tmp_path, rewritten(rows, "batch-1/{}.ppm")))


def test_numbered_folders_with_the_same_names_are_refused(tmp_path, rows):
    deal_out(tmp_path, rows, ["batch-1"])
    shutil.copytree(tmp_path / "batch-1", tmp_path / "batch-2")
    with pytest.raises(InputError, match=r"(?s)several rules.*batch-1.*batch-2"):
        load(write_labels(tmp_path, rewritten(rows, "{}.ppm")))


def test_a_link_to_the_same_pictures_is_no_second_rule(tmp_path, rows, clean):
    (tmp_path / "link").symlink_to("images")
    assert load(write_labels(tmp_path, rewritten(rows, "{}.ppm"))).fingerprint == clean


def test_a_picture_that_the_rule_misses_is_not_taken_from_another_folder_which_is_named(tmp_path, rows):
    (tmp_path / "elsewhere").mkdir()
    shutil.move(tmp_path / "images/3.ppm", tmp_path / "elsewhere")
    findings = examined(write_labels(tmp_path, rewritten(rows, "{}"))).findings
    assert cases(findings.faults, "are missing") == [f"line 5: {tmp_path}/images/3.ppm: the file is missing"]
    assert cases(findings.warnings, "the rule misses") == [f"{tmp_path}/elsewhere, such as 3.ppm"]


def test_addresses_with_no_local_pictures_are_refused_once(tmp_path, rows):
    with pytest.raises(InputError, match="its paths are addresses"):
        load(write_labels(tmp_path, rewritten(rows, "https://example.invalid/{}.jpg")))


def test_case_and_the_form_of_accents_do_not_matter_if_one_file_fits(tmp_path, rows, clean):
    (tmp_path / rows[0][0]).rename(tmp_path / "images/CAFE\u0301.PPM")
    rows[0][0] = "Images/café.ppm"
    assert load(write_labels(tmp_path, rows)).fingerprint == clean
    shutil.copy(tmp_path / rows[1][0], tmp_path / "images/Café.ppm")
    findings = examined(tmp_path).findings
    assert len(cases(findings.warnings, "fit several files")) == len(cases(findings.faults, "are missing")) == 1


def test_label_studio_may_have_changed_an_uploads_name(tmp_path, rows, clean):
    for number, row in enumerate(rows):
        (tmp_path / row[0]).rename(tmp_path / f"images/my_shop photo ({number}).ppm")
    table = write_labels(tmp_path, rewritten(rows, "/data/upload/3/0a1b2c3d-my_shop_photo_{}.ppm"))
    assert load(table).fingerprint == clean


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("images/{}.jpg", "another extension: 0.jpg is 0.ppm"),
        ("images/a1b2-{}.ppm", "a part that the files' lack: a1b2-0.ppm for 0.ppm"),
        ("images/00{}.ppm", "a part that the files' lack: 000.ppm for 0.ppm"),
        ("images/x{}.ppm", "have other names, such as 0.ppm.*--path-column"),
        ("/no-such-disk/x{}.ppm", "There is no folder /no-such-disk.*--pictures-in"),
    ],
)
def test_the_cause_is_named_when_every_picture_is_missing(tmp_path, rows, form, cause):
    with pytest.raises(InputError, match=f"every picture is missing.*{cause}") as raised:
        load(write_labels(tmp_path, rewritten(rows, form)))
    assert "--skip-bad-pictures" not in str(raised.value)
    assert ("--pictures-in" in str(raised.value)) == ("/x" in form)


def test_the_cause_is_named_when_one_picture_is_missing(tmp_path, rows):
    table, picture = write_labels(tmp_path, rows), tmp_path / rows[0][0]
    for moved, cause in (
        ("0.png", "another extension"),
        ("old/0.ppm", "other folders"),
        ("0_back.ppm", "Restore them"),
    ):
        (tmp_path / "images/old").mkdir(exist_ok=True)
        picture = picture.rename(tmp_path / "images" / moved)
        with pytest.raises(InputError, match=f"these pictures are missing.*{cause}.*--skip-bad-pictures"):
            load(table)
    (tmp_path / rows[0][0]).symlink_to("../store/abc")
    with pytest.raises(InputError, match=r"links to files that are gone, such as \.\./store/abc"):
        load(table)


def test_pictures_in_an_archive_beside_the_table_are_read_as_advised(tmp_path, rows, clean, cache):
    archive = shutil.make_archive(tmp_path / "images", "zip", tmp_path, "images")
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(InputError, match=f"--pictures-in {archive}"):
        load(write_labels(tmp_path, rows))
    assert load(tmp_path, pictures_in=archive).fingerprint == clean


@pytest.mark.parametrize("box", ["xmin,ymin,xmax,ymax", "x,y,width,height", "bbox_x1,bbox_y1,bbox_x2,bbox_y2", "BBox"])
def test_boxes_are_named_as_boxes_and_not_as_splits(tmp_path, rows, box):
    names = box.split(",")
    listed = [[*row[:3], "a", *["1"] * len(names)] for row in rows]
    warnings = examined(write_labels(tmp_path, listed, [*HEADER[:3], "shop", *names])).findings.warnings
    assert cases(warnings, "boxes, which are not used") == [", ".join(names)]
    assert cases(warnings, "--split-column") == ["shop"]


def test_a_pictures_own_size_is_no_box(tmp_path, rows):
    table = write_labels(tmp_path, [[*row, "1", "1"] for row in rows], [*HEADER, "width", "height"])
    assert not cases(examined(table).findings.warnings, "boxes")


def test_addresses_that_differ_only_in_what_is_not_shown_are_named_by_their_lines(tmp_path):
    (table := tmp_path / "new.csv").write_text("path\nhttps://cdn.example/a?n=1\nhttps://cdn.example/a?n=2\n")
    listed = list_pictures(str(table), PictureColumns(), Findings())
    assert [picture[0] for picture in listed] == [f"{table}, line 2", f"{table}, line 3"]


@pytest.mark.parametrize("header", ["", "path\n"])
def test_a_text_file_lists_pictures_to_label(tmp_path, rows, header):
    listing = write(tmp_path / "new.txt", (header + "".join(f"{row[0]}\r\n" for row in rows) + "\n").encode())
    listed = list_pictures(str(listing), PictureColumns(), Findings())
    assert [picture.source for picture in listed] == [tmp_path / row[0] for row in rows]
