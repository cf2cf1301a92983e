import csv
import io
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from czsl_models.data.config import CollectionConfig
from czsl_platform.cli.main import main
from czsl_platform.labelling.server import make_app
from czsl_platform.labelling.session import open_session
from tests.platform.commands import wait_for
from tests.platform.labelling.test_label_file import full_disk
from tests.taggers import write_table


class Page:
    """Makes the calls that the page makes."""

    def __init__(self, session):
        self.session, self.client = session, make_app(session, "secret").test_client()

    def state(self):
        self.session.wait()
        state = self.client.get("/secret/state").json
        assert not state["failure"]
        return state

    def post(self, call, /, **body):
        return self.client.post(f"/secret/{call}", json=body)

    def answer(self, picture, labels, status="labelled"):
        answer = labels and {"labels": labels, "status": status}
        return self.post("answer", picture=picture["id"], answer=answer, before=picture["answer"])

    def label_batch(self, truth):
        batch = self.state()["batch"]
        for picture in batch:
            assert self.answer(picture, truth[picture["name"]]).json["is_saved"]
        self.session.wait()
        return batch


@pytest.fixture
def opened(unlabelled, clip):
    @contextmanager
    def open_page(data="photos", batch_size=10, **flags):
        config = CollectionConfig(**{"data": data, "names": "names.csv", "backbone": clip} | flags)
        with open_session(config, None, batch_size) as session:
            yield Page(session)

    return open_page


def rows_of(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def test_a_batch_has_suggestions_but_for_its_random_pictures_and_is_stored_as_drawn(opened, unlabelled):
    with opened() as page:
        batch = page.label_batch(unlabelled.truth)
        state = page.state()
    assert sum(picture["is_random"] for picture in batch) == 2
    for picture in batch:
        assert [suggestion is None for suggestion in picture["suggestions"]] == [picture["is_random"]] * 3
        row = rows_of(unlabelled.table)[picture["name"]]
        assert [[row["Colour"]], [row["Size"]], json.loads(row["Marks"])] == unlabelled.truth[picture["name"]]
        assert row["czsl_drawn"] == ("random" if picture["is_random"] else "chosen")
    assert (state["batch_number"], state["labelled"], state["accuracies"]) == (2, 10, [])
    assert state["labels_needed"] > 10
    assert {picture["id"] for picture in batch}.isdisjoint(picture["id"] for picture in state["batch"])


def test_an_undo_across_batches_brings_the_picture_back_as_it_was_drawn(opened, unlabelled):
    with opened() as page:
        picture = next(picture for picture in page.label_batch(unlabelled.truth) if picture["is_random"])
        assert page.answer(page.session.picture(picture["id"]), None).json["is_saved"]
        assert picture["name"] not in rows_of(unlabelled.table)
        assert page.state()["batch"][0] == picture


def test_a_second_tab_and_a_full_disk_overwrite_nothing_and_are_told(opened, unlabelled):
    with opened() as page:
        first, second, *_ = page.state()["batch"]
        page.answer(first, [["red"], None, []])
        late = page.answer(first, [["blue"], None, None]).json
        assert (late["is_saved"], late["answer"]["labels"]) == (False, [["red"], None, []])
        with full_disk():
            refused = page.answer(second, [["red"], None, []])
        assert (refused.status_code, refused.json["error"][:23]) == (507, "No space left on device")
        assert page.answer(second, [["mauve"], None, []]).status_code == 400
        assert page.answer(second, [["red", "blue"], None, []]).status_code == 400
        assert page.state()["labelled"] == 1
    assert [row["Colour"] for row in rows_of(unlabelled.table).values()] == ["red"]


def test_columns_and_names_that_are_typed_survive_with_the_skips(opened):
    with opened(names=None, batch_size=60) as page:
        assert (page.state()["columns"], page.state()["batch"]) == ([], [])
        assert page.post("column", header="path", kind="one", names=["a", "b"]).status_code == 400
        assert page.post("column", header="Size", kind="ordered", names=["small", "Small"]).status_code == 400
        page.post("column", header="Size", kind="ordered", names=["small", " large ", ""])
        assert page.post("name", header="Size", name="medium", place=1).json["name"] == "medium"
        assert page.post("name", header="Size", name="LARGE").json["name"] == "large"
        skipped = page.state()["batch"][0]
        page.answer(skipped, [None], "skipped")
    with opened(names=None, batch_size=60) as page:
        state = page.state()
    assert state["columns"][0]["names"] == ["small", "medium", "large"]
    assert {picture["id"] for picture in state["batch"]} == set(range(60)) - {skipped["id"]}


@pytest.mark.parametrize("data", ["photos/../photos", "photos.zip"])
def test_labels_are_found_again_however_the_pictures_are_named(opened, data):
    Path("photos/labels.csv").write_text("\n".join(["path", *(path.name for path in Path("photos").iterdir())]))
    shutil.make_archive("photos", "zip", "photos")
    with opened(data) as page:
        page.answer(page.state()["batch"][0], [["red"], None, []])
    with opened(os.path.realpath(data)) as page:
        assert (page.state()["labelled"], page.state()["notices"]) == (1, [])


def test_pictures_that_are_found_by_text_count_as_chosen(opened, unlabelled):
    with opened() as page:
        random = {picture["id"] for picture in page.state()["batch"] if picture["is_random"]}
        hits = page.post("search", text="a red thing").json["hits"]
        assert all(hit["id"] not in random and all(hit["suggestions"]) for hit in hits)
        page.answer(hits[0], [["red"], None, None])
        assert page.post("search", text="a red thing").json["hits"][0]["id"] != hits[0]["id"]
    assert rows_of(unlabelled.table)[hits[0]["name"]]["czsl_drawn"] == "chosen"


def test_a_users_table_is_measured_and_never_changed_and_only_its_chosen_pictures_are_checked(opened, taggers):
    own = write_table(taggers.early, Path("own.csv"))
    header, *lines = own.read_text().splitlines()
    chosen, unmarked = [number for number, line in enumerate(lines) if ",red," in line][:2]
    for number in (chosen, unmarked):
        lines[number] = lines[number].replace(",red,", ",blue,")
    marked = [f"{line},{'chosen' if number == chosen else ''}" for number, line in enumerate(lines)]
    own.write_text("\n".join([f"{header},czsl_drawn", *marked]))
    before = own.read_bytes()
    with opened("own.csv", empty="none") as page:
        state = page.state()
        (accuracy,) = state["accuracies"]
        assert 50 < accuracy["interval"][0] < accuracy["value"] < accuracy["interval"][1]
        (suspect,) = state["suspects"]  # correcting the other would flatter the accuracy, which is measured on it
        assert Path(suspect["name"]).name == taggers.early.pictures.paths[chosen].name
        assert (suspect["answer"]["labels"][0], suspect["suggestions"][0]["names"]) == (["blue"], ["red"])
        page.answer(suspect, [["red"], *suspect["answer"]["labels"][1:]], "checked")
        assert suspect["id"] not in [picture["id"] for picture in page.state()["suspects"]]
    assert rows_of(Path("own-labels.csv"))[suspect["name"]]["Colour"] == "red"
    assert own.read_bytes() == before


def test_a_skipped_picture_that_the_user_has_labelled_since_is_named(opened):
    with opened() as page:
        picture = page.state()["batch"][0]
        page.answer(picture, [None, None, None], "skipped")
    Path("photos/labels.csv").write_text(f"path,Colour\n{Path(picture['name']).name},red\n")
    with opened() as page:
        assert page.state()["notices"][0].endswith(f"which holds, for {picture['name']}")


@pytest.mark.slow
def test_the_model_is_shipped_by_the_command_that_is_shown(opened):
    with opened() as page:
        page.answer(page.state()["batch"][0], [None] * 3, "skipped")
        page.post("name", header="Colour", name="mauve")
        page.answer(page.state()["batch"][1], [["red"], None, []])
        assert page.post("ship").json["state"]["shipping"]["is_running"]
        wait_for(lambda: not page.state()["shipping"]["is_running"])
        shipping = page.state()["shipping"]
    assert shipping["command"].startswith("czsl fit photos-labels.csv --names photos-labels.names.csv --backbone")
    assert shipping["model"], shipping["lines"]
    assert "mauve" in Path(shipping["model"], "model.json").read_text()


def test_only_the_page_is_answered(opened):
    with opened() as page:
        get = page.client.get
        assert get("/secret/", base_url="http://127.0.0.1:5000").status_code == 200
        assert get("/secret/static/page.js").mimetype == "text/javascript"
        for path in ("/", "/state", "/wrong/state", "/secre/", "/static/page.js", "/é/pictures/0/large"):
            assert get(path).status_code == 403
        for host in ("other.test", "127.0.0.1.other.test"):
            assert get("/secret/state", headers={"Host": host}).status_code == 400
        for origin in ("http://other.test", "http://localhost:81", "null"):
            assert page.client.post("/secret/ship", headers={"Origin": origin}).status_code == 403
        for path in ("pictures/60/large", "pictures/-1/large", "pictures/../names.csv", "static/../server.py"):
            assert get(f"/secret/{path}").status_code == 404
        assert page.answer({"id": -1, "answer": None}, [["red"], None, None]).status_code == 404


def test_pictures_are_served_upright_and_smaller_and_unreadable_ones_are_named(opened):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.new("RGB", (2000, 1000), "red").save("photos/0-turned.jpg", exif=exif)
    Path("photos/broken.jpg").write_text("not a picture")
    with opened() as page:
        assert Image.open(io.BytesIO(page.client.get("/secret/pictures/0/large").data)).size == (700, 1400)
        assert [notice.split(":")[0] for notice in page.state()["notices"]] == ["photos/broken.jpg is skipped"]
        page.session.collection.pictures.paths[1].write_bytes(b"")
        assert page.client.get("/secret/pictures/1/large").json == {"error": "the file is empty"}


def test_the_command_refuses_to_write_in_a_users_table(unlabelled, capsys):
    Path("own.csv").write_text("path,Colour\n")
    assert main(["label", "photos", "--out", "own.csv"]) == 2
    assert "is not a table of `czsl label`" in capsys.readouterr().err
    assert Path("own.csv").read_text() == "path,Colour\n"
