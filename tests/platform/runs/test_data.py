import shutil
from pathlib import Path

import pytest

from czsl_models.data.config import DataConfig, NamedTableConfig
from czsl_models.data.load import load_table
from czsl_models.errors import InputError
from czsl_platform.runs.data import find_data, find_table, keep_data
from czsl_platform.runs.folder import RunFolder
from tests.models.data.helpers import names_of, picture_bytes, write, write_labels
from tests.release import stored

FLAGS = {"label": ("size", "marks"), "empty": "none", "ordered": "size=small,large"}
HEADER = ["path", "size", "marks"]
ROWS = [["0.ppm", "small", "dent|rust"], ["1.ppm", "large", ""], ["2.ppm", "", "rust"], ["3.ppm", "large", "NA"]]


def unpack(release, folder):
    stored.unpack(Path(stored.__file__).with_name(release) / "stored.zip", folder)


@pytest.fixture
def fit(tmp_path):
    """A stored fit's folder and config, in which a table with a scale and sets has been kept."""
    unpack("4c7f3cc", tmp_path)
    for number, row in enumerate(ROWS):
        write(tmp_path / "photos" / row[0], picture_bytes(number))
    config, folder = (
        NamedTableConfig(data=str(write_labels(tmp_path / "photos", ROWS, HEADER)), **FLAGS),
        tmp_path / "runs/fit",
    )
    keep_data(load_table(config), config.data, RunFolder(folder))
    return RunFolder(folder), config


def test_a_fit_finds_its_table_in_its_order_after_a_move_and_a_sort(fit, tmp_path):
    folder, config = fit
    first = load_table(config)
    moved = write_labels(shutil.move(tmp_path / "photos", tmp_path / "moved"), ROWS[::-1], HEADER)
    table = find_table(NamedTableConfig(data=str(moved), **FLAGS), folder)
    assert (table.columns, table.fingerprint) == (first.columns, first.fingerprint)
    assert table.pictures.paths == tuple(moved.with_name(row[0]) for row in ROWS)


def test_a_change_is_listed_and_the_fits_own_table_goes_on(fit, tmp_path):
    folder, config = fit
    first = load_table(config)
    write_labels(tmp_path / "photos", [*ROWS[:3], ["3.ppm", "small", "dent"]], HEADER)
    with pytest.raises(InputError, match=r"(?s)gone: 3.ppm, large, ,.*new: 3.ppm, small, dent,.*--data .*split.csv"):
        find_table(config, folder)
    own = NamedTableConfig(data=str(folder.path / "split.csv"), **FLAGS)
    assert find_table(own, folder).fingerprint == first.fingerprint
    write(tmp_path / "photos/0.ppm", picture_bytes(9))
    with pytest.raises(InputError, match=r"gone: 0\.ppm"):
        find_table(own, folder)


@pytest.mark.parametrize(
    ("release", "flags", "headers"),
    [
        ("d56e5a9", {"data": "data"}, ["state", "object"]),
        ("4c7f3cc", {"data": "shop.csv", "label": ("colour", "tone", "pattern")}, ["colour", "tone", "pattern"]),
    ],
)
def test_an_earlier_releases_fit_finds_its_table_with_or_without_its_source(
    tmp_path, monkeypatch, release, flags, headers
):
    unpack(release, tmp_path)
    monkeypatch.chdir(tmp_path)
    folder, config = RunFolder(tmp_path / "runs/fit"), NamedTableConfig(**flags)
    split = folder.path / "split.csv"
    split.write_bytes(split.read_bytes().replace(b"/srv/project", bytes(tmp_path)))
    table = find_table(config, folder)
    assert ([column.header for column in table.columns], len(table)) == (headers, 122)
    assert names_of(table.columns[0])[:3] == [["red"], ["red"], ["green"]]
    (tmp_path / ("shop.csv" if release == "4c7f3cc" else "data/labels.csv")).unlink()
    assert find_table(config, folder) == table


def test_a_run_goes_on_with_its_own_labels_if_its_source_can_no_longer_be_read(tmp_path, monkeypatch, caplog):
    unpack("4c7f3cc", tmp_path)
    monkeypatch.chdir(tmp_path)
    folder, table = RunFolder(tmp_path / "runs/training"), tmp_path / "data/labels.csv"
    split = folder.path / "split.csv"
    split.write_bytes(split.read_bytes().replace(b"/srv/project", bytes(tmp_path)))
    table.write_text(table.read_text().replace("state", "colour"))
    config = DataConfig(data=folder.spec().config["data"])
    assert find_data(config, folder).fingerprint == folder.info().data.fingerprint
    assert "goes on with the labels in its split.csv" in caplog.text
    write(tmp_path / "data/1.png", picture_bytes(0))
    with pytest.raises(InputError, match="no state column"):
        find_data(config, folder)
