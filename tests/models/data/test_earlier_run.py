import pytest

from czsl_models.data.config import DataConfig, TableConfig
from czsl_models.data.earlier_run import read_stored, with_files_of
from czsl_models.data.pairs import assemble
from czsl_models.data.tables.writing import write_table
from tests.models.data.helpers import HEADER, load, make_tree, names_of, picture_bytes, split_anew, write, write_labels


def restore(source, table):
    return with_files_of(TableConfig(data=str(source)), read_stored(table), is_split=True, is_of_pairs=True)


@pytest.fixture
def stored(tmp_path, rows):
    """A run with names that would be merged or read otherwise today, and a split that would not be made."""
    rows[0][1], rows[3][1], rows[4][1], rows[1][1] = "dark red", "dark_red", "dark red", "NA"
    dataset = load(write_labels(tmp_path, [[*row, "1"] for row in rows], [*HEADER, "czsl_format"]))
    assert dataset.vocabulary.states == ("NA", "dark red", "dark_red", "old", "wet")
    write_labels(tmp_path, [row[:3] for row in rows], HEADER[:3])
    write_table(dataset, tmp_path / "run/split.csv")
    return dataset


def test_a_run_keeps_its_names_and_its_split_wherever_its_files_lie(tmp_path, stored):
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name} moved"))
    dataset = assemble(restore(moved, moved / "run/split.csv"))
    assert (dataset.fingerprint, dataset.splits["train"].paths[0]) == (stored.fingerprint, moved / "images/0.ppm")


@pytest.mark.parametrize("change", ["label", "bytes", "added", "removed", "split"])
@pytest.mark.usefixtures("stored")
def test_a_change_by_the_user_is_noticed(tmp_path, rows, change):
    if change == "label":
        rows[2][2] = "car"
    elif change == "bytes":
        write(tmp_path / rows[0][0], picture_bytes(99))
    elif change == "added":
        rows.append([write(tmp_path / "new.ppm", picture_bytes(99)).name, "old", "car", "val"])
    elif change == "removed":
        rows.pop()
    else:
        rows[0][3], rows[4][3] = "val", "train"
    assert restore(write_labels(tmp_path, rows), tmp_path / "run/split.csv") is None


def test_a_run_keeps_a_split_that_it_made_across_the_folders_of_splits(tmp_path):
    make_tree(tmp_path, lambda state, obj: f"{'test' if state == 'red' else 'train'}/{state} {obj}")
    rows = [[str(path), *path.parent.name.split()] for path in sorted(tmp_path.rglob("*.ppm"))]
    source = write_labels(tmp_path, rows, HEADER[:3])
    dataset = split_anew(DataConfig(data=str(source)), tmp_path / "split.csv").dataset
    assert assemble(restore(source, tmp_path / "split.csv")).fingerprint == dataset.fingerprint


def test_a_fits_table_of_format_1_gets_its_headers_and_its_second_values(tmp_path):
    lines = ["path,state,state 2,object,czsl_format,czsl_sha256", "a,red,NA,cap,1,a", "a,blue,,,1,a", "b,,x,bag,1,b"]
    stored = read_stored(write(tmp_path / "split.csv", "\n".join(lines).encode()), ["colour", "use", "item"])
    assert {column.header: names_of(column) for column in stored.table().columns} == {
        "colour": [["blue", "red"], None],
        "use": [["NA"], ["x"]],
        "item": [["cap"], ["bag"]],
    }
