import datetime
import zipfile

import pytest
from openpyxl import Workbook

from czsl_models.data import size_limits
from czsl_models.errors import InputError
from tests.models.data.helpers import HEADER, PAIRS, cases, examined, load, write, zipped


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book, folder):
    book.save(folder / "labels.xlsx")
    return folder


def test_the_sheet_with_the_columns_is_read_and_the_others_are_named(tmp_path, rows, clean):
    book = workbook(
        Notes=[["by Ann"]], Labels=[["My pictures"], [], HEADER, *rows, []], Old=[HEADER, rows[0]], Empty=[]
    )
    book["Old"].sheet_state = "hidden"
    found = examined(saved(book, tmp_path))
    assert found.accept().fingerprint == clean
    assert cases(found.findings.warnings, "sheets are not read") == ["Notes", "Old"]


def test_several_sheets_of_labels_must_be_the_splits(tmp_path, rows, clean):
    sheets = {split.title(): [HEADER[:3], *(row[:3] for row in rows if row[3] == split)] for split in PAIRS}
    assert load(saved(workbook(**sheets), tmp_path)).fingerprint == clean
    with pytest.raises(InputError, match="'May' and 'June' each hold labels"):
        load(saved(workbook(May=[HEADER, *rows], June=[HEADER, *rows]), tmp_path))


def test_cells_are_read_as_they_are_shown(tmp_path, rows):
    book = workbook(Labels=[HEADER, *([float(n), 7, True, row[3]] for n, row in enumerate(rows))])
    for cell in book["Labels"]["B"]:
        cell.number_format = "000"
    book["Labels"].merge_cells("D2:D5")
    dataset = examined(saved(book, tmp_path)).dataset
    assert (dataset.vocabulary.states, dataset.vocabulary.objects) == (("007",), ("TRUE",))
    assert [path.name for path in dataset.splits["train"].paths] == ["0.ppm", "1.ppm", "2.ppm", "3.ppm"]


def test_dates_and_errors_are_refused(tmp_path, rows):
    rows[0][1], rows[1][1] = datetime.date(2024, 1, 2), "#REF!"
    with pytest.raises(InputError, match=r"(?s)row 2: the state became the date.*row 3: .*spreadsheet error"):
        load(saved(workbook(Labels=[HEADER, *rows]), tmp_path))


def test_a_stated_size_that_is_too_small_loses_no_rows(tmp_path, rows, clean):
    with zipfile.ZipFile(saved(workbook(Labels=[HEADER, *rows]), tmp_path) / "labels.xlsx") as archive:
        parts = {name: archive.read(name).replace(b"A1:D9", b"A1:B2") for name in archive.namelist()}
    assert load(write(tmp_path / "labels.xlsx", zipped(parts))).fingerprint == clean


@pytest.mark.parametrize(("limit", "value"), [("TABLE_BYTES", 10_000), ("ROWS", 7), ("ARCHIVE_ENTRIES", 3)])
def test_a_workbook_past_a_limit_is_refused(tmp_path, rows, monkeypatch, limit, value):
    monkeypatch.setattr(size_limits, limit, value)
    with pytest.raises(InputError, match=f"limit of {value:,}"):
        load(saved(workbook(Labels=[HEADER, *rows]), tmp_path))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", b"\xd0\xcf\x11\xe0\0", "no password"),
        ("a.xlsx", zipped({"a.txt": b""}), "cannot be read as a workbook"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0", "old Excel format is not read"),
    ],
    ids=["locked", "another archive", "old"],
)
def test_a_file_that_is_no_sound_workbook_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        load(write(tmp_path / name, content))
