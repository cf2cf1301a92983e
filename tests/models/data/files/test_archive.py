import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

import pytest
from pyarrow import fs

from czsl_models.data.config import DataConfig
from czsl_models.errors import InputError
from czsl_models.io.archive_paths import lasting_path
from czsl_models.io.remote import Remote
from tests.models.data.helpers import (
    PAIRS,
    as_text,
    cases,
    examined,
    load,
    picture_bytes,
    split_anew,
    write,
    write_labels,
    zipped,
)

pytestmark = pytest.mark.usefixtures("cache")


def tree(top="photos/"):
    pictures = [(split, *pair) for split, pairs in PAIRS.items() for pair in pairs]
    return {f"{top}{split}/{state} {obj}/{n}.ppm": picture_bytes(n) for n, (split, state, obj) in enumerate(pictures)}


@pytest.fixture
def archive(tmp_path):
    return write(tmp_path / "shop.zip", zipped(tree()))


@pytest.mark.parametrize("top", ["", "photos/", "home/ann/photos/"])
def test_a_zip_is_read_as_the_folder_that_it_holds(tmp_path, clean, top):
    junk = {f"__MACOSX/{top}train/red car/._0.ppm": b"x", ".DS_Store": b"x"}
    found = examined(write(tmp_path / "Shop.ZIP", zipped(tree(top) | junk)))
    assert (found.accept().fingerprint, found.dataset.name) == (clean, "Shop")


@pytest.mark.parametrize("form", ["tar", "gztar", "bztar", "xztar"])
def test_a_tar_is_read_with_its_table(tmp_path, rows, clean, form, tmp_path_factory):
    write_labels(tmp_path, rows)
    assert load(shutil.make_archive(tmp_path_factory.mktemp("tar") / "shop", form, tmp_path)).fingerprint == clean


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_are_read_when_the_zip_states_no_encoding(tmp_path, clean, caplog, encoding):
    name = "café".encode(encoding)
    content = zipped({key.replace("café", "?" * len(name)): value for key, value in tree().items()})
    assert load(write(tmp_path / "shop.zip", content.replace(b"?" * len(name), name))).fingerprint == clean
    assert ("code page 437" in caplog.text) == (encoding == "cp437")


def test_an_archive_is_unpacked_once_unless_it_or_its_copy_changes(archive, clean):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(load, [archive] * 2)
    picture = first.splits["train"].paths[0]
    written = picture.stat().st_mtime_ns
    assert first.fingerprint == second.fingerprint == load(archive).fingerprint == clean
    assert picture.stat().st_mtime_ns == written
    picture.unlink()
    assert load(archive).fingerprint == clean
    archive.write_bytes(zipped(tree() | {"photos/train/red car/0.ppm": picture_bytes(99)}))
    assert load(archive).fingerprint != clean
    assert all(path.exists() for path in first.splits["train"].paths)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(tree())[:-40], "not a whole zip or tar"),
        (zipped(tree()).replace(picture_bytes(5), picture_bytes(6)), "damaged"),
        (zipped({"../a.ppm": b""}), "would leave the folder"),
        (zipped({"0.png": b"", "0.json": b"{}", "1.png": b"", "1.json": b"{}"}), "WebDataset"),
    ],
    ids=["cut", "changed", "unsafe", "sidecars"],
)
def test_a_refusal_names_the_archive_and_the_cause(archive, cache, content, cause):
    for _ in range(2):  # nothing half unpacked is left for the next command to read
        with pytest.raises(InputError, match=f"{archive}: .*{cause}") as raised:
            load(write(archive, content))
        assert str(cache) not in str(raised.value)


def test_a_bad_picture_is_named_by_its_archive(archive):
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("photos/train/red car/bad.jpg", b"")
    (case,) = cases(examined(archive).findings.faults, "cannot be read")
    assert case == f"{archive}/photos/train/red car/bad.jpg: the file is empty"


def test_a_table_in_an_archive_can_be_named(archive, rows, tmp_path, clean):
    files = {row[0]: (tmp_path / row[0]).read_bytes() for row in rows} | {"export.csv": as_text(rows).encode()}
    with pytest.raises(InputError, match=f"as in {archive}/export.csv"):
        load(write(archive, zipped(files)))
    assert load(archive / "export.csv").fingerprint == clean


def test_an_archives_split_table_outlives_the_cache(archive, tmp_path, cache):
    written = split_anew(DataConfig(data=str(archive)), tmp_path / "split.csv").dataset
    shutil.rmtree(cache)
    assert load(tmp_path / "split.csv").fingerprint == written.fingerprint


def test_a_tables_paths_may_lead_through_an_archive(archive, tmp_path, cache, clean):
    dataset = load(archive)
    states, objects = dataset.vocabulary.states, dataset.vocabulary.objects
    listed = [
        [str(lasting_path(path).relative_to(tmp_path)), states[state], objects[obj], name]
        for name, split in dataset.splits.items()
        for path, (state, obj) in zip(split.paths, split.labels, strict=True)
    ]
    shutil.rmtree(cache)
    found = examined(
        write_labels(tmp_path, [*listed, ["shop.zip/gone.ppm", "red", "car", "train"]]), skip_bad_pictures=True
    )
    assert found.accept().fingerprint == clean
    assert [*found.findings.warnings.cases.values()] == [[f"line 10: {archive}/gone.ppm: the file is missing"]]


def test_of_a_remote_folder_only_the_archive_is_fetched(tmp_path, cache, monkeypatch):
    write(tmp_path / "store/bucket/shop.zip", zipped(tree() | {"photos/train/red car/bad.jpg": b""}))
    write(tmp_path / "store/bucket/other.zip", b"")
    store = fs.SubTreeFileSystem(str(tmp_path / "store"), fs.LocalFileSystem())
    remote = Remote(store, PurePosixPath("bucket/shop.zip"), "s3://bucket/shop.zip")
    monkeypatch.setattr(Remote, "open", lambda uri: remote)
    (case,) = cases(examined(remote.uri).findings.faults, "cannot be read")
    assert case.startswith("s3://bucket/shop.zip/photos/train/red car/bad.jpg")
    assert [path.name for path in cache.rglob("*.zip")] == ["shop.zip"]
