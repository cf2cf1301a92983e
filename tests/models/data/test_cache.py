import os
import subprocess
import sys

import numpy as np
import pytest

from czsl_models.data.cache import computed_files, trim
from czsl_models.data.store import StoreTable, leasing
from czsl_models.errors import InputError
from czsl_models.io.files import cache_root
from tests.models.data.helpers import write

pytestmark = pytest.mark.usefixtures("cache")

TABLE, ROW = StoreTable.of("backbone", "features", 1), np.zeros((1, 100_000), np.uint8)
HASH = "0a" * 16
EARLIER_FILES = f"arrays/{2 * HASH}/array.bin", f"tokens/{2 * HASH}/array.bin", f"prompts/{2 * HASH}-dinov2-gpt2-cpu.db"
USER = """
import sys
from czsl_models.data.store import StoreTable
print(*StoreTable.of("backbone", "features", 1).find("a"), flush=True)
sys.stdin.read()
"""


def run(keys):
    with leasing():
        for key in keys:
            TABLE.computed([key], lambda _: ROW, "")


def stored():
    return "".join(key for key in "abcdef" if TABLE.shard_file([key]).exists())


@pytest.fixture
def _room_for_three(monkeypatch):
    monkeypatch.setenv("CZSL_CACHE_GB", "0.00035")


@pytest.mark.usefixtures("_room_for_three")
def test_the_least_recently_used_rows_go_first():
    for key in "abcad":
        run(key)
    assert stored() == "acd"


@pytest.mark.usefixtures("_room_for_three")
def test_a_run_keeps_all_that_it_needs_until_it_ends():
    run("f")
    with leasing():
        for key in "abcde":
            TABLE.write([key], ROW)
        assert stored() == "abcde"
    assert stored() == "cde"


def test_what_another_process_uses_stays_until_that_is_killed(cache):
    run("ab")
    with subprocess.Popen([sys.executable, "-c", USER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"a\n"
        trim(0)
        assert stored() == "a"
        other.kill()
    trim(0)
    assert (stored(), list(cache.glob("leases/*"))) == ("", [])


@pytest.mark.usefixtures("_room_for_three")
def test_an_earlier_releases_files_and_a_killed_writers_are_removed_and_data_is_not(cache):
    for name in (*EARLIER_FILES, f"store/{HASH}/.{HASH}.partial", "benchmarks/cgqa/1.jpg"):
        os.utime(write(cache / name, ROW.tobytes()), (0, 0))
    run("abc")
    assert (stored(), len(computed_files()), (cache / "benchmarks/cgqa/1.jpg").exists()) == ("abc", 3, True)
    assert not any((cache / name).exists() for name in EARLIER_FILES)


def test_files_that_czsl_did_not_write_are_neither_counted_nor_removed(cache):
    names = [
        *("leases/flat.txt", "leases/flat.lock", "store/shop/sales.arrow", "store/shop/.draft.partial"),
        *("arrays/mine/array.bin", "tokens/mine/array.bin", "prompts/chats.db", f"store/{TABLE.name}/mine.arrow"),
    ]
    for name in names:
        os.utime(write(cache / name, b"mine"), (0, 0))
    run("ab")
    trim(0)
    assert (stored(), computed_files()) == ("", {})
    assert [(cache / name).read_bytes() for name in names] == [b"mine"] * len(names)


@pytest.mark.parametrize("text", ["50GB", "-1", "nan"])
def test_a_wrong_limit_is_refused(monkeypatch, text):
    monkeypatch.setenv("CZSL_CACHE_GB", text)
    with pytest.raises(InputError, match="CZSL_CACHE_GB must be a number"):
        run("a")


def test_the_cache_follows_xdg_when_it_has_no_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("CZSL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_root() == tmp_path / "czsl"
