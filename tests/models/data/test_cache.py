import errno
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from czsl_models.data.cache import cached_array, decoded_pictures
from czsl_models.data.images import Resize
from czsl_models.errors import InputError
from czsl_models.io import parallel
from czsl_models.io.files import cache_root
from tests.models.data.helpers import load, picture_bytes, write, write_labels

pytestmark = pytest.mark.usefixtures("cache")

RACER = """
import os, time
from czsl_models.data.cache import cached_array

def fill(array):
    print("filling")
    time.sleep(0.5)
    array[:] = os.getpid()

print(cached_array("key", (3,), "i8", fill)[2])
"""


def filled_with(value, key="key"):
    return cached_array(key, (2, 3), np.float32, lambda array: array.fill(value))


def test_an_entry_is_filled_once_and_mapped_read_only():
    filled_with(1)
    again = filled_with(2)
    assert isinstance(again, np.memmap)
    assert not again.flags.writeable
    assert (again == 1).all()
    assert (filled_with(3, "another key") == 3).all()


def test_racing_processes_share_one_fill():
    racers = [subprocess.Popen([sys.executable, "-c", RACER], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    lines = [line for racer in racers for line in racer.communicate(timeout=60)[0].split()]
    assert sorted(Counter(lines).values()) == [1, 3]
    assert lines.count("filling") == 1


@pytest.mark.parametrize("damage", [lambda content: content[:-5], lambda content: b"x" + content[1:]])
def test_a_damaged_entry_is_rebuilt(cache, damage):
    filled_with(1)
    (entry,) = cache.rglob("array.bin")
    entry.write_bytes(damage(entry.read_bytes()))
    assert (filled_with(2) == 2).all()


def test_a_full_disk_is_an_error_that_leaves_no_entry(cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    with pytest.raises(OSError, match="CZSL_CACHE"):
        filled_with(1)
    assert {path.name for path in cache.rglob("*") if path.is_file()} <= {".lock"}


def test_the_cache_follows_xdg_when_it_has_no_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("CZSL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_root() == tmp_path / "czsl"


@pytest.mark.parametrize("processes_from", [1, 1000])
def test_a_changed_picture_is_never_served_stale(tmp_path, rows, monkeypatch, processes_from):
    monkeypatch.setattr(parallel, "PROCESSES_FROM", processes_from)
    before = load(write_labels(tmp_path, rows)).splits["train"]
    assert decoded_pictures(before, Resize(2, "whole"))[:, 0, 0, 2].tolist() == [0, 1, 2, 3]
    write(before.paths[0], picture_bytes(99))
    assert decoded_pictures(load(tmp_path).splits["train"], Resize(2, "whole"))[0, 0, 0, 2] == 99
    with pytest.raises(InputError, match="changed since"):
        decoded_pictures(before, Resize(2, "center"))
