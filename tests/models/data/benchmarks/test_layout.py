import os
import shutil

import pytest

from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.benchmarks.layout import METADATA, PAIR_FOLDER
from czsl_models.data.dataset import SPLITS
from czsl_models.data.tables.writing import write_table
from czsl_models.errors import InputError
from tests.models.data.helpers import benchmark_files, folder_from, load, snapshot, t7, write, write_all


@pytest.fixture
def root(tmp_path):
    return write_all(tmp_path / "prepared", benchmark_files())


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_real_pair_lists_give_the_published_counts(tmp_path, name):
    lists = folder_from("CZSL_TEST_SPLITS") / name
    pairs = {split: map(str.split, (lists / f"{split}_pairs.txt").read_text().splitlines()) for split in SPLITS}
    write_all(tmp_path, benchmark_files({split: list(listed) for split, listed in pairs.items()}))
    shutil.copytree(lists, tmp_path / PAIR_FOLDER, dirs_exist_ok=True, copy_function=shutil.copyfile)
    dataset = load(tmp_path)
    vocabulary, seen = dataset.vocabulary, set(dataset.vocabulary.seen)
    val, test = set(dataset.splits["val"].pairs), set(dataset.splits["test"].pairs)
    found = [vocabulary.states, vocabulary.objects, seen, val & seen, val - seen, test & seen, test - seen]
    assert tuple(map(len, found)) == BENCHMARKS[name].counts


@pytest.mark.parametrize(
    "place", ["release_dataset/images/{state} {obj}/{file}", "../ut-zap50k-images/{obj}/{state}/Maker/{file}"]
)
def test_a_raw_folder_reads_as_the_prepared_one_and_is_left_unchanged(tmp_path, root, place):
    (tmp_path / "raw").mkdir()
    raw = write_all(tmp_path / "raw", benchmark_files(place=place))
    before = snapshot(tmp_path)
    assert load(raw).fingerprint == load(root).fingerprint
    assert snapshot(tmp_path) == before


def test_entries_outside_the_protocol_are_dropped_and_counted(tmp_path, root, caplog):
    labels = [("NA", "train"), ("red", "NA"), ("blue", "test")]
    extra = [{"image": "gone.jpg", "attr": state, "obj": "car", "set": split} for state, split in labels]
    assert load(write_all(tmp_path / "more", benchmark_files(extra=extra))).fingerprint == load(root).fingerprint
    assert "2 with NA" in caplog.text
    assert "1 of a pair in no pair file" in caplog.text


def test_missing_pair_files_are_rebuilt_in_memory(root):
    whole = load(root)
    shutil.rmtree(root / PAIR_FOLDER)
    assert load(root).fingerprint == whole.fingerprint
    assert not (root / PAIR_FOLDER).exists()


def test_a_leak_only_warns_and_the_written_table_keeps_pairs_with_no_picture(tmp_path, caplog):
    leak = {"image": "red_car/train%20a+b,c.jpg", "attr": "red", "obj": "car", "set": "val"}
    files = benchmark_files(extra=[leak])
    files[f"{PAIR_FOLDER}/test_pairs.txt"] += b"\nold dog\n"
    dataset = load(write_all(tmp_path / "root", files))
    assert "identical pictures in two splits; they are kept (1)" in caplog.text
    assert len(dataset.splits["test"].pairs) == 3
    write_table(dataset, tmp_path / "split.csv")
    assert load(tmp_path / "split.csv").fingerprint == dataset.fingerprint


def test_metadata_that_holds_code_is_refused_and_not_run(tmp_path, root):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(root / METADATA, t7([Code()]))
    with pytest.raises(InputError, match="more than plain data"):
        load(root)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "value", [{"image": "a"}, [{"image": "a"}], [{"image": 1, "attr": "a", "obj": "b", "set": "val"}]]
)
def test_metadata_of_another_shape_is_refused(root, value):
    write(root / METADATA, t7(value))
    with pytest.raises(InputError, match=METADATA):
        load(root)
