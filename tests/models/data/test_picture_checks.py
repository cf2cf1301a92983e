import errno
import os
import time

import numpy as np
import pytest
from PIL import Image, ImageFile

from czsl_models.data import picture_checks
from czsl_models.data.cache import computed_files
from czsl_models.data.picture_checks import check_files, check_picture
from czsl_models.io.disk import FullDiskError

pytestmark = pytest.mark.usefixtures("cache")

SETTLED_SECONDS = 0.05


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Pictures whose checks differ in every field, and which are old enough to be remembered."""
    monkeypatch.setattr(picture_checks, "REMEMBERED_BYTES", 0)
    monkeypatch.setattr(picture_checks, "SETTLED_SECONDS", SETTLED_SECONDS)
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    Image.fromarray(noise).save(tmp_path / "b.jpg", quality=40)
    Image.fromarray(noise[..., 0].astype(np.uint16)).save(tmp_path / "dim.png")
    time.sleep(2 * SETTLED_SECONDS)
    return [tmp_path / name for name in ("a.png", "b.jpg", "dim.png")]


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that have been checked by reading them."""
    names = []

    def counted(path):
        names.append(path.name)
        return check_picture(path)

    monkeypatch.setattr(picture_checks, "check_picture", counted)
    return names


def test_a_second_check_opens_no_file_and_gives_the_same(files, opened):
    assert check_files(files) == check_files(files) == list(map(check_picture, files))
    assert sorted(opened) == ["a.png", "b.jpg", "dim.png"]


def test_a_damaged_a_replaced_and_a_removed_file_are_noticed(files):
    before = check_files(files)
    damaged, replaced, removed = files
    status = damaged.stat()
    with damaged.open("r+b") as file:
        file.seek(200)
        file.write(bytes(50))
    os.utime(damaged, ns=(status.st_atime_ns, status.st_mtime_ns))  # with its size, inode and time as they were
    Image.new("RGB", (9, 9)).save(replaced)
    removed.unlink()
    time.sleep(2 * SETTLED_SECONDS)
    for _ in range(2):
        after = check_files(files)
        assert [bool(check.reason) for check in after] == [True, False, True]
        assert after[1] == check_picture(replaced) != before[1]


def test_a_cut_file_that_a_lenient_program_accepted_is_still_refused(files, monkeypatch):
    cut = files[1]
    cut.write_bytes(cut.read_bytes()[:-100])
    time.sleep(2 * SETTLED_SECONDS)
    with monkeypatch.context() as lenient:
        lenient.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert not check_files(files)[1].reason
    assert "truncated" in check_files(files)[1].reason


def test_a_file_that_was_just_written_is_checked_again(files, opened, monkeypatch):
    monkeypatch.setattr(picture_checks, "SETTLED_SECONDS", 3600)
    assert check_files(files) == check_files(files)
    assert len(opened) == 2 * len(files)


def test_a_damaged_record_of_the_checks_is_made_again(files):
    first = check_files(files)
    (shard,) = computed_files()
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 0xFF
    shard.unlink()
    shard.write_bytes(content)
    assert check_files(files) == first


@pytest.mark.parametrize("error", [FullDiskError.at("the cache"), OSError(errno.EIO, "Input/output error")])
def test_a_cache_that_fails_to_write_does_not_stop_a_check(files, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr("czsl_models.data.store.atomic", fail)
    assert check_files(files) == list(map(check_picture, files))


@pytest.mark.parametrize("room", [0, 2])
def test_no_more_checks_are_remembered_than_the_cache_has_room_for(files, opened, monkeypatch, room):
    monkeypatch.setattr("czsl_models.data.store.SHARD_ROWS", 1)
    monkeypatch.setenv("CZSL_CACHE_GB", str((room + 0.5) * picture_checks.STORED_CHECK.itemsize / 1e9))
    assert check_files(files) == check_files(files)
    assert len(opened) == 2 * len(files) - room
