import csv
import json
import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from czsl_models.data import size_limits
from czsl_models.data.config import DataConfig, TableConfig
from czsl_models.data.findings import Findings
from czsl_models.data.load import examine, read_rows
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.tables.columns import LabelColumns
from czsl_models.errors import InputError
from czsl_models.io import progress
from tests.models.data.helpers import HEADER, as_text, cases, examined, load, write, write_labels

SAVED_FORMS = {
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "title": lambda text: f'"My pictures; by state, object\n,,,\n{text}'.encode(),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n").encode(),
    "stray spaces": lambda text: text.replace(",", " ,\u00a0 ").encode(),
    "Red beside red": lambda text: text.replace("red", "Red", 1).encode(),
    "two forms of an accent": lambda text: text.replace("é", "e\u0301", 1).encode(),
    "Validation": lambda text: text.replace(",val", ",Validation").encode(),
    "backslashes": lambda text: text.replace("/", "\\").encode(),
    "other headers": lambda text: text.replace("path,state,object", "Image,ATTRIBUTE,obj").encode(),
    "joined to itself": lambda text: (text + text).encode(),
}
REFUSED_FORMS = {
    "it is empty": lambda text: b"",
    "workbook": lambda text: b"PK\x03\x04",
    "XML is not read. A table is CSV": lambda text: b'<?xml version="1.0"?>\n<annotations/>',
    "Git LFS pointer": lambda text: b"version https://git-lfs.github.com/spec/v1\n",
    "not text in UTF-8, UTF-16": lambda text: b"\0\0\0\0\x81",
    "not text in UTF-8": lambda text: text.replace("red", "r\0", 1).encode().ljust(400),
    "no state column": lambda text: text.replace("state", "colour").encode(),
    "'path' and 'image' could each be the path": lambda text: text.replace("split", "image").encode(),
    "line 2: more cells": lambda text: text.replace("red", "red, dark", 1).encode(),
    "line 2: a quote": lambda text: text.replace("red", '"red', 1).encode(),
    "line 2: the state is empty": lambda text: text.replace("red", "", 1).encode(),
    "line 2: the split is ''": lambda text: text.replace("train", "", 1).encode(),
    "line 2: the state has 999 characters": lambda text: text.replace("red", "r" * 999, 1).encode(),
    "line 2: the state is the spreadsheet error": lambda text: text.replace("red", "#REF!", 1).encode(),
    "line 10 is not in UTF-8": lambda text: text.encode() + "é".encode("cp1252"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_clean_result(tmp_path, rows, clean, form):
    assert load(write(tmp_path / "saved.csv", SAVED_FORMS[form](as_text(rows)))).fingerprint == clean


@pytest.mark.parametrize("cause", REFUSED_FORMS)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, rows, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load(write(tmp_path / "saved.csv", REFUSED_FORMS[cause](as_text(rows))))


def test_json_lines_and_parquet_give_the_clean_result(tmp_path, rows, clean):
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)).encode())
    parquet.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    assert load(tmp_path / "a.jsonl").fingerprint == load(tmp_path / "a.parquet").fingerprint == clean


def test_bad_json_lines_are_all_named(tmp_path):
    lines = b'{"path": "a", "state": {"r": 1}, "object": "car"}\n{"path": \n{"path": "a", "path": "b"}\n'
    with pytest.raises(InputError, match=r"(?s)line 2: not one.*line 3: .*repeated.*line 1: the state is a dict"):
        load(write(tmp_path / "a.jsonl", lines))


def test_a_damaged_parquet_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        load(write(tmp_path / "a.parquet", b"PAR1 and no more"))


def test_flags_name_other_columns_and_paths_may_be_absolute(tmp_path, rows, clean):
    absolute = [[str(tmp_path / path), *rest] for path, *rest in rows]
    write_labels(tmp_path / "elsewhere", absolute, ["path", "Colour", "state", "fold"])
    dataset = load(tmp_path / "elsewhere", state_column="colour", object_column="state", split_column="fold")
    assert dataset.fingerprint == clean


def test_names_are_never_numbers_or_python_values(tmp_path, rows):
    text = as_text(rows).replace("red", "True").replace("old", "None").replace("wet", "007")
    assert load(write(tmp_path / "a.csv", text.encode())).vocabulary.states == ("007", "None", "True")


def test_too_many_rows_are_refused(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(size_limits, "ROWS", len(rows) - 1)
    with pytest.raises(InputError, match="limit of 7 rows"):
        load(write_labels(tmp_path, rows))


NAMES = st.text("ab7é猫 ,;|\"'=", min_size=1, max_size=6).map(lambda name: " ".join(name.split())).filter(bool)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.tuples(NAMES, NAMES), min_size=1), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-16"]))
def test_whatever_names_are_written_are_read(tmp_path_factory, pairs, delimiter, encoding):
    table = tmp_path_factory.mktemp("names") / "names.csv"
    with table.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([HEADER[:3], *(["a.png", *pair] for pair in pairs)])
    assert [row.pair for row in read_labels(table, LabelColumns(), Findings()).rows] == pairs


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.binary(max_size=40) | st.text('ab,;"\r\n ').map(str.encode))
def test_any_bytes_give_sound_rows_or_a_message(tmp_path_factory, content):
    table = write(tmp_path_factory.mktemp("bytes") / "bytes.csv", b"path,state,object\n" + content)
    try:
        rows = read_rows(TableConfig(data=str(table)), Findings()).rows
    except InputError:
        rows = []
    names = [name for row in rows for label in row.labels for name in label or ()]
    assert all(name and name == name.strip() and "\n" not in name for name in names)


def test_ditto_marks_do_not_swallow_rows(tmp_path, rows):
    noted = [[*row, '"' if number in (2, 3) else "sharp"] for number, row in enumerate(rows)]
    with pytest.raises(InputError, match="line 4: a quote is out of place"):
        load(write_labels(tmp_path, noted, [*HEADER, "notes"]))


def test_a_comma_that_shifts_a_row_into_its_empty_last_cell_is_pointed_out(tmp_path, rows, caplog):
    table = [[path, split, state, obj, ""] for path, state, obj, split in rows]
    table[3][2] = "red, dark"
    load(write_labels(tmp_path, table, ["path", "split", "state", "object", "group"]))
    assert "longer than the rest" in caplog.text
    assert "line 5" in caplog.text


def test_unread_columns_are_pointed_out_when_a_split_is_replaced(tmp_path, rows):
    table = write_labels(tmp_path, [[*row, "7"] for row in rows], [*HEADER, "plant"])
    assert "plant" in "".join(examine(DataConfig(data=str(table)), keep_split=False).findings.warnings.paragraphs(None))


@pytest.mark.parametrize("limit", ["TABLE_BYTES", "PICTURE_BYTES"])
def test_a_file_past_its_limit_is_refused(tmp_path, rows, monkeypatch, limit):
    monkeypatch.setattr(size_limits, limit, 10)
    with pytest.raises(InputError, match="larger than the limit of 10 bytes"):
        load(write_labels(tmp_path, rows))


def test_a_long_check_shows_its_progress(tmp_path, rows, monkeypatch, caplog):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    caplog.set_level("INFO", "czsl_models")
    load(write_labels(tmp_path, rows))
    assert [line.partition(",")[0] for line in caplog.messages] == ["Checking pictures: 1 of 8"]


def test_text_that_is_not_unicode_is_shown_in_a_warning(tmp_path, rows):
    table = write(tmp_path / "a.csv", as_text(rows).encode("cp1252"))
    assert cases(examined(table).findings.warnings, "Windows-1252") == ["line 3: café"]


def test_bad_rows_are_skipped_on_request_and_each_is_counted_once(tmp_path, rows, clean):
    bad = [["a.png", "", "", "train"], ["b.png", '"red', "car", "train"], ["c.png", "red", "car", "train", "more"]]
    table = write_labels(tmp_path, [*bad, *rows])
    findings = examined(table).findings
    assert [len(cases(notes, "--skip-bad-rows")) for notes in (findings.faults, findings.obstacles)] == [2, 1]
    found = examined(table, skip_bad_rows=True)
    assert sorted(case[:6] for case in cases(found.findings.warnings, "rows were skipped")) == [
        "line 2",
        "line 3",
        "line 4",
    ]
    assert found.accept().fingerprint == clean


@pytest.mark.parametrize(
    ("form", "order"), [("{0} {1}", None), ("{0}_{1}", None), ("{0} / {1}", None), ("{1}___{0}", "object/state")]
)
def test_one_column_may_hold_the_pairs(tmp_path, rows, clean, form, order):
    paired = [[path, form.format(state, obj), split] for path, state, obj, split in rows]
    table = write_labels(tmp_path, paired, ["path", "title", "split"])
    assert load(table, pair_column="title", folder_order=order).fingerprint == clean
    with pytest.raises(InputError, match="--pair-column"):
        load(table)


def test_a_pair_that_can_be_cut_in_two_places_is_refused(tmp_path):
    table = write_labels(tmp_path, [["a.png", "red car"], ["b.png", "dark red car"]], ["path", "title"])
    with pytest.raises(InputError, match="line 3: the pair 'dark red car' is not one state and one object"):
        load(table, pair_column="title")


def test_one_odd_pair_does_not_make_the_others_unclear(tmp_path):
    titles = [f"dark red_tea cup {number}" for number in range(4)]
    table = write_labels(tmp_path, [["a.png", title] for title in [*titles, "unsorted"]], ["path", "title"])
    rows = read_labels(table, LabelColumns(pair_column="title"), Findings()).rows
    assert [row.pair for row in rows] == [("dark red", f"tea cup {number}") for number in range(4)]
