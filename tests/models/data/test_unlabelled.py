"""The file of names, and sources whose pictures have no label."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from czsl_models.data.config import NamedTableConfig
from czsl_models.data.earlier_run import read_stored
from czsl_models.data.findings import Findings
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.readers.name_lists import names_csv, read_names
from czsl_models.data.tables.writing import write_labels
from czsl_models.data.unlabelled import load_labelled, read_collection
from czsl_models.errors import InputError
from tests.models.data.helpers import names_of

NAMES = "size (ordered),Marks (Set),thing\nsmall,hole,cup\nlarge,stain,hat\n,,shoe\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_text(text)
    return name


def draw(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((24, 24), 50 + number).save(name)


def labels_in(data, names=NAMES, **options):
    findings = Findings()
    listing = read_collection(NamedTableConfig(data=data, names=write("names.csv", names), **options), findings)
    findings.report(data)
    return {row.path.name: row.labels for row in listing.rows}


@pytest.mark.parametrize(
    "text",
    [
        NAMES,
        "\n" + NAMES.replace(",", ";"),
        "sep=;\r\n" + NAMES.replace(",", " ; ").replace("(Set)", "\uff08set\uff09"),
    ],
)
def test_a_header_says_that_a_column_is_a_scale_or_a_set(text):
    assert [(column.header, column.kind, column.names) for column in read_names(write("names.csv", text))] == [
        ("size", "ordered", ("small", "large")),
        ("Marks", "set", ("hole", "stain")),
        ("thing", "one", ("cup", "hat", "shoe")),
    ]


def test_written_names_read_back_as_text():
    names = ("=1+1", "salt; pepper", 'a "b", c', "café")
    columns = (ColumnInfo(header="@tea (set)", kind="one", names=names, is_listed=True),)
    Path("names.csv").write_bytes(names_csv(columns))
    assert "'=1+1" in Path("names.csv").read_text()
    assert read_names("names.csv") == columns


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("colour,thing\nred,\n", "'thing' lists no name"),
        ("marks (set)\nhole\n[]\n", "stands for a set with no name"),
        ("thing,Thing\ncup,hat\n", "two columns have the header"),
        ("path,thing\na.jpg,cup\n", "a column of paths"),
        ("thing\ncup\nsalt, pepper\n", "line 3: more cells than the header"),
    ],
)
def test_a_bad_file_of_names_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_names(write("names.csv", text))


def test_a_text_file_that_may_have_no_header_is_refused():
    assert read_names(write("names.txt", "Label\ncup\nhat\n"))[0].names == ("cup", "hat")
    with pytest.raises(InputError, match="'cup', could be a header or a name"):
        read_names(write("names.txt", "cup\nhat\n"))


@pytest.mark.parametrize("text", ["cup\nhat\nshoe\n", "cup\r\nhat\r\n\r\n"])
def test_names_with_no_header_are_refused_and_do_not_lose_their_first(text):
    draw("photos/a.png")
    with pytest.raises(InputError, match="'cup', could be a header or a name"):
        labels_in("photos", text)
    write("photos/labels.csv", "path,cup,hat,shoe\na.png,1,0,0\n")
    with pytest.raises(InputError, match="'cup', could be a header or a name"):
        labels_in("photos", text)


def test_a_table_of_several_columns_may_have_any_headers():
    columns = read_names(write("names.csv", "Farbe,Ding\nred,cup\nblue,hat\n"))
    assert [(column.header, column.names) for column in columns] == [
        ("Farbe", ("red", "blue")),
        ("Ding", ("cup", "hat")),
    ]


def test_an_unusual_header_is_known_by_its_kind_or_by_the_datas_table():
    draw("photos/a.png")
    assert labels_in("photos", "Ding (one)\ncup\nhat\n") == {"a.png": (None,)}
    write("photos/labels.csv", "path,ding\na.png,cup\n")
    for data in ("photos", "photos/labels.csv"):
        assert labels_in(data, "Ding\ncup\nhat\n") == {"a.png": (("cup",),)}


def test_a_folder_has_the_labels_of_its_table_and_every_other_picture_has_none(caplog):
    draw("photos/a.png", "photos/b.png", "photos/deep/c.png", "photos/runs/fit/thumbnail.png")
    write("photos/runs/fit/run.json", "{}")
    write("photos/labels.csv", "path,thing,marks,size\na.png,Cup,hole;stain,\nb.png,,,\n")
    assert labels_in("photos") == {
        "a.png": (None, ("hole", "stain"), ("cup",)),
        "b.png": (None, None, None),
        "c.png": (None, None, None),
    }


def test_folders_are_labels_only_if_they_have_the_listed_names(caplog):
    draw("sorted/cup/a.png", "sorted/cup/b.png", "sorted/c.png", "trips/rome/a.png", "trips/oslo/b.png")
    assert labels_in("sorted", "thing\ncup\nhat\n") == {"a.png": (("cup",),), "b.png": (("cup",),), "c.png": (None,)}
    assert labels_in("trips", "thing\ncup\nhat\n") == {"a.png": (None,), "b.png": (None,)}
    assert "none of them is among the --names" in caplog.text


def test_a_few_sorted_pictures_keep_their_labels_among_many_that_are_not(caplog):
    draw("photos/cup/a.png", "photos/unsorted/b.png", "photos/cup/old/c.png", *(f"photos/{n}.png" for n in range(5)))
    labels = labels_in("photos", "thing\ncup\nhat\n")
    assert (len(labels), {name for name in labels if labels[name] != (None,)}) == (8, {"a.png"})
    assert "count as having no label (2):\n  unsorted\n" in caplog.text
    assert labels_in("photos", "thing\ncup\nunsorted\n")["b.png"] == (("unsorted",),)


@pytest.mark.parametrize("folder", ["", "holiday/"])
def test_an_archive_is_read_as_its_folder_is(folder):
    draw(f"photos/{folder}a.png", f"photos/{folder}b.png")
    loose = shutil.make_archive("loose", "zip", "photos")
    assert labels_in(loose, "thing\ncup\nhat\n") == {"a.png": (None,), "b.png": (None,)}
    assert [row.labels for row in read_collection(NamedTableConfig(data=loose), Findings()).rows] == [(), ()]
    write(f"photos/{folder}labels.csv", "path,thing\na.png,cup\n")
    partly = shutil.make_archive("partly", "zip", "photos")
    assert labels_in(partly, "thing\ncup\nhat\n") == {"a.png": (("cup",),), "b.png": (None,)}


def test_a_table_of_another_name_is_said_not_to_be_read(caplog):
    draw("photos/a.png")
    write("photos/batch.csv", "path,thing\na.png,cup\n")
    assert labels_in("photos") == {"a.png": (None, None, None)}
    assert "If one holds labels, give it that name (1):\n  photos/batch.csv" in caplog.text


def test_a_column_that_is_written_under_another_title_is_read_back():
    draw("a.png")
    table = write("table.csv", "path,label group,label =x,group\na.png,cup,old,7\n")
    assert labels_in(table, "=x,group\nold,cup\nnew,hat\n") == {"a.png": (("old",), ("cup",))}


def test_a_column_with_a_usual_header_is_read_if_it_has_the_listed_names(caplog):
    draw("a.png")
    table = write("table.csv", "path,category\na.png,cup\n")
    assert labels_in(table, "thing\ncup\nhat\n") == {"a.png": (("cup",),)}
    assert labels_in(table, "colour\nred\nblue\n") == {"a.png": (None,)}
    assert "If one holds labels, give --label" in caplog.text


def test_a_table_of_paths_alone_has_no_labels():
    draw("a.png")
    assert labels_in(write("paths.csv", "path\na.png\n")) == {"a.png": (None, None, None)}


def test_an_empty_set_is_asked_about_and_a_row_with_no_cell_stays_unlabelled():
    draw("a.png", "b.png", "c.png")
    table = write("table.csv", "path,size,marks,thing\na.png,small,hole,cup\nb.png,small,,hat\nc.png,,,\n")
    with pytest.raises(InputError, match="give --empty none"):
        labels_in(table)
    assert [labels[1] for labels in labels_in(table, empty="none").values()] == [("hole",), (), None]


def test_a_label_that_is_not_listed_is_added_with_a_warning_unless_it_is_off_a_scale(caplog):
    draw("a.png")
    config = NamedTableConfig(data=write("table.csv", "path,thing\na.png,sock\n"), names=write("names.csv", NAMES))
    things = load_labelled(config).columns[-1]
    assert (things.names, names_of(things)) == (("cup", "hat", "shoe", "sock"), [["sock"]])
    assert "not among the --names, and are added" in caplog.text
    with pytest.raises(InputError, match="values that its scale lacks: huge"):
        labels_in(write("table.csv", "path,size\na.png,huge\n"))


def test_a_table_with_no_label_is_stored_with_its_names():
    draw("photos/a.png")
    with pytest.raises(InputError, match="give a table of their names as --names"):
        load_labelled(NamedTableConfig(data="photos"))
    table = load_labelled(NamedTableConfig(data="photos", names=write("names.csv", NAMES)))
    write_labels(table, Path("split.csv"))
    assert len(table) == 0
    assert read_stored(Path("split.csv")).table().columns == table.columns
