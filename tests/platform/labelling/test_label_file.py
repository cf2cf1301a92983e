import csv
import resource
from contextlib import contextmanager
from dataclasses import replace

import pytest

from czsl_models.data.config import CollectionConfig
from czsl_models.data.findings import Findings
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.unlabelled import read_collection
from czsl_models.errors import InputError
from czsl_platform.labelling.label_file import LabelEntry, LabelFile

ODD = ("=1+1", "@x", "-5", "'tis", "007", "3-4", "true", "none", "a; b", 'say "hi", now', "T-shirt/top", "né", "38")
COLUMNS = (
    ColumnInfo(header="Kind", kind="one", names=(*ODD, "cup", "no picture"), is_listed=True),
    ColumnInfo(header="Size", kind="ordered", names=("small", "medium", "large"), is_listed=True),
    ColumnInfo(header="Marks", kind="set", names=(*ODD, "hole"), is_listed=True),
)
FILE_NAMES = ("=cmd.png", "a.png;b.png", " space.png", "two\nlines.png", "<b>.png", "-1.png", "é, x.png")
CUP = LabelEntry((("cup",), ("small",), ()), drawn="random")


@pytest.fixture
def table(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def entries(table):
    """Stored in `table`: odd names on oddly named files, an empty set, an unknown set and a skip."""
    names = [*FILE_NAMES, *(f"{number}.png" for number in range(len(ODD) - len(FILE_NAMES)))]
    stored = {
        table.with_name(file): LabelEntry(((name,), ("large",), tuple(sorted((name, "hole")))), drawn="chosen")
        for file, name in zip(names, ODD, strict=True)
    }
    stored[table.with_name("cup.png")] = CUP
    stored[table.with_name("unknown.png")] = LabelEntry((("cup",), None, None), group="shot 1")
    stored[table.with_name("skipped.png")] = LabelEntry((None, None, None), "skipped")
    for picture in stored:
        picture.touch()
    with LabelFile.open(table) as file:
        file.add_columns(COLUMNS)
        file.put(stored)
    return stored


def cells_of(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save(table, rows, encoding="utf-8", **dialect):
    with table.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def reopened(table):
    with LabelFile.open(table) as file:
        return file


@contextmanager
def full_disk():
    """No file can grow past a few bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_labels_skips_and_names_without_pictures_survive(table, entries):
    file = reopened(table)
    assert (file.entries, file.columns, file.warnings) == (entries, COLUMNS, [])


def test_a_fit_reads_the_same_labels(table, entries):
    findings = Findings()
    listing = read_collection(CollectionConfig(data=str(table), names=str(table.with_suffix(".names.csv"))), findings)
    assert {row.path: (row.labels, row.drawn) for row in listing.rows} == {
        picture: (entry.labels, entry.drawn) for picture, entry in entries.items()
    }
    assert [column.kind for column in listing.columns] == ["one", "ordered", "set"]
    assert not findings.faults


@pytest.mark.usefixtures("entries")
def test_a_spreadsheet_neither_runs_nor_converts_a_cell(table):
    for path in (table, table.with_suffix(".names.csv")):
        cells = {cell for row in cells_of(path) for cell in row}
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
        assert cells.isdisjoint(("007", "3-4", "true"))
        assert {"cup", "38"} < cells


@pytest.mark.parametrize(("encoding", "delimiter"), [("cp1252", ";"), ("utf-16", "\t")])
def test_a_table_that_was_edited_in_a_spreadsheet_keeps_the_edits(table, entries, encoding, delimiter):
    header, *rows = cells_of(table)
    edits = {"cup.png": ["Mug", "Medium", "hole; 38"], "skipped.png": ["CUP", "", ""]}
    rows = [[row[0], *edits.get(row[0], row[1:4]), *row[4:], "=seen"] for row in sorted(rows, reverse=True)]
    save(table, [[*map(str.upper, header), "Notes"], *rows, [""] * 9], encoding, delimiter=delimiter)
    entries[table.with_name("cup.png")] = replace(CUP, labels=(("Mug",), ("medium",), ("38", "hole")))
    entries[table.with_name("skipped.png")] = LabelEntry((("cup",), None, None))
    with LabelFile.open(table) as file:
        assert any("are added (1):\n  Kind: Mug" in warning for warning in file.warnings)
        file.put({table.with_name("new.png"): CUP})
    assert reopened(table).entries == entries | {table.with_name("new.png"): CUP}
    assert [row[-1] for row in cells_of(table)] == ["Notes", *["'=seen"] * len(rows), ""]


def test_the_page_and_a_fit_agree_on_commas_and_on_a_missing_value_that_were_typed(table, entries):
    rows = [[row[0], "NA", "small", "Hole, 38", *row[4:]] if row[0] == "cup.png" else row for row in cells_of(table)]
    save(table, rows, "utf-8")
    labels, file = (None, ("small",), ("38", "hole")), reopened(table)
    assert (file.entries[table.with_name("cup.png")].labels, file.columns) == (labels, COLUMNS)
    listing = read_collection(CollectionConfig(data=str(table), names=str(file.names_path)), Findings())
    assert [row.labels for row in listing.rows if row.path.name == "cup.png"] == [labels]


def test_saving_an_old_copy_over_the_open_table_loses_no_row(table, entries):
    old = table.read_bytes()
    with LabelFile.open(table) as file:
        file.put({table.with_name("first.png"): CUP})
        table.write_bytes(old.replace(b"cup,small", b"cup,medium"))
        file.put({table.with_name("second.png"): CUP})
    stored = reopened(table).entries
    assert len(stored) == len(entries) + 2
    assert stored[table.with_name("cup.png")].labels[1] == ("medium",)


@pytest.mark.usefixtures("entries")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"cup,small", b"cup,tiny", "not on their scale"),
        (b"cup,small", b"#REF!,small", "spreadsheet error"),
        (b"cup,small", b"cup,,,small", "more cells than the header"),
        (b"unknown.png", b"cup.png", "an earlier row"),
        (b"Size", b"Bulk", "lacks these columns"),
        (b"czsl_status", b"status", "not a table of `czsl label`"),
    ],
)
def test_a_table_that_cannot_be_read_whole_is_refused_and_not_changed(table, old, new, message):
    table.write_bytes(damaged := table.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        reopened(table)
    assert table.read_bytes() == damaged


def test_a_file_of_names_that_is_the_users_is_not_taken(table):
    table.with_suffix(".names.csv").write_text("kind\ncup\nmug\n")
    with pytest.raises(InputError, match=r"is there without labels\.csv"):
        reopened(table)


def test_a_second_server_is_refused(table):
    with LabelFile.open(table), pytest.raises(InputError, match="another `czsl label` is writing"):
        reopened(table)


def test_a_full_disk_changes_nothing(table, entries):
    with LabelFile.open(table) as file:
        with pytest.raises(OSError, match="No space left on device"), full_disk():
            file.put({table.with_name("cup.png"): None})
        assert file.entries == entries
    assert reopened(table).entries == entries
    assert not list(table.parent.glob(".*.partial"))


@pytest.mark.usefixtures("entries")
def test_added_names_keep_their_places_when_the_first_names_are_given_again(table):
    scale = replace(COLUMNS[1], names=("small", "smallish", "medium", "large"))
    with LabelFile.open(table) as file:
        file.add_columns([scale])
        file.add_columns(COLUMNS)
        with pytest.raises(InputError, match="was labelled as the kind 'ordered'"):
            file.add_columns([replace(scale, kind="set")])
    assert reopened(table).columns[1] == scale
