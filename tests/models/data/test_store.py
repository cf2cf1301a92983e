import errno
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from czsl_models.data import store
from czsl_models.data.store import Rows, StoreTable
from czsl_models.errors import RunError
from czsl_models.io.budget import Budget, OutOfTimeError
from czsl_models.io.disk import FullDiskError

pytestmark = pytest.mark.usefixtures("cache", "_small_shards")

NOBODY = 65534
TABLE = StoreTable.of("backbone", "features", 1)
# It fills ten shards, and after it has begun each it waits for a line.
FILLER = """
import sys
import numpy as np
from czsl_models.data import store

def compute(keys):
    print(*keys, flush=True)
    sys.stdin.readline()
    return np.array([[int(key)] * 3 for key in keys], np.float32)

store.SHARD_ROWS = 4
rows = store.StoreTable.of("backbone", "features", 1).computed(list(map(str, range(40))), compute, "")
assert np.asarray(rows)[:, 0].tolist() == list(range(40))
"""


@pytest.fixture
def _small_shards(monkeypatch):
    monkeypatch.setattr(store, "SHARD_ROWS", 4)


def computed(numbers, table=TABLE):
    """Read these rows, check them, and return the numbers of those that had to be computed."""
    asked = []

    def compute(keys):
        asked.extend(map(int, keys))
        return np.array([[int(key)] * 3 for key in keys], np.float32)

    rows = table.computed(list(map(str, numbers)), compute, "")
    assert np.asarray(rows).tolist() == [[number] * 3 for number in numbers]
    return sorted(asked)


def filler():
    return subprocess.Popen([sys.executable, "-c", FILLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_row_is_computed_once_whatever_set_asks_for_it():
    assert computed([*range(10), 3]) == list(range(10))
    assert computed([12, 9, 0, 11]) == [11, 12]
    assert computed([0], StoreTable.of("its new name", "features", 1)) == []
    assert computed([0], StoreTable.of("backbone", "features", 2)) == [0]


@pytest.mark.parametrize("most_maps", [0, store.MOST_MAPS])
def test_rows_are_indexed_as_an_array_is(monkeypatch, most_maps):
    monkeypatch.setattr(store, "MOST_MAPS", most_maps)
    computed(range(10))
    rows, plain = TABLE.read(list("9081"), None), np.array([[9] * 3, [0] * 3, [8] * 3, [1] * 3], np.float32)
    for index in (2, slice(1, 3), [3, 0, 3], np.array([1])):
        np.testing.assert_array_equal(np.asarray(rows[index]), plain[index], strict=True)


@pytest.mark.parametrize("most_maps", [0, store.MOST_MAPS])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_joined_tables_give_their_arrays_end_to_end(monkeypatch, most_maps, dtype):
    monkeypatch.setattr(store, "MOST_MAPS", most_maps)
    random = np.random.default_rng(0)
    tokens, moments = (random.integers(256, size=shape).astype(dtype) for shape in ((10, 5, 3), (10, 6)))
    order = random.permutation(10)
    tables = [
        StoreTable.of("backbone", kind, 1).computed(
            list(map(str, order)), lambda keys, a=array: a[list(map(int, keys))], ""
        )
        for kind, array in (("tokens", tokens), ("token moments", moments))
    ]
    rows, plain = Rows.joined(tables), np.concatenate([tokens, moments.reshape(10, 2, 3)], axis=1)[order]
    for index in (slice(None), np.int64(7), -1, [9, 0, 9, 4]):
        np.testing.assert_array_equal(np.asarray(rows[index]), plain[index], strict=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the maps in /proc")
def test_any_number_of_shards_takes_a_limited_number_of_maps(monkeypatch, cache):
    monkeypatch.setattr(store, "MOST_MAPS", 10)
    computed(range(200))
    rows = TABLE.read(list(map(str, range(200))), None)
    assert Path("/proc/self/maps").read_text().count(str(cache)) <= 10
    assert np.asarray(rows[::-7])[:, 0].tolist() == list(range(199, 0, -7))


def test_a_shard_that_is_removed_while_it_is_read_from_its_file_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(store, "MOST_MAPS", 0)
    computed([0])
    rows = TABLE.read(["0"], None)
    TABLE.shard_file(["0"]).unlink()
    with pytest.raises(RunError, match="was removed or cut short while it was in use"):
        np.asarray(rows)


@pytest.mark.parametrize("most_maps", [0, store.MOST_MAPS])
def test_no_file_stays_open(monkeypatch, most_maps):
    monkeypatch.setattr(store, "MOST_MAPS", most_maps)
    computed([0])
    before = len(list(Path("/dev/fd").iterdir()))
    computed(range(200))
    assert len(list(Path("/dev/fd").iterdir())) <= before


def test_a_kill_loses_only_the_shard_in_hand():
    with filler() as killed:
        finished = []
        for _ in range(5):
            finished += map(int, killed.stdout.readline().split())
            print(file=killed.stdin, flush=True)
        killed.stdout.readline()
        killed.kill()
    assert computed(range(40)) == sorted(set(range(40)) - set(finished))


def test_two_processes_that_fill_at_once_both_finish_and_do_not_wait_for_each_other():
    with filler() as other:
        in_hand = other.stdout.readline().split()
        assert computed(range(40)) == list(range(40))
        assert other.communicate()[0] == ""  # it began no further shard
    assert (other.returncode, len(in_hand), len(list(TABLE.folder.glob("*.arrow")))) == (0, 4, 10)


def test_a_shard_that_is_damaged_anywhere_gives_the_right_rows(caplog):
    computed(range(8))
    file = TABLE.shard_file(list("0123"))
    sound = file.read_bytes()
    flipped = (sound[:at] + bytes([sound[at] ^ 0x41]) + sound[at + 1 :] for at in range(0, len(sound), 7))
    outcomes = set()
    for content in (b"", sound[:-5], *flipped):
        file.unlink()
        file.write_bytes(content)
        outcomes.add(tuple(computed(range(8))))
    assert outcomes == {(0, 1, 2, 3), ()}  # some bytes are padding
    assert "is damaged, so its rows are computed again" in caplog.text


def test_a_shard_whose_keys_are_damaged_is_written_again():
    computed([7777])
    file = TABLE.shard_file(["7777"])
    content = file.read_bytes().replace(b"7777", b"7776")
    file.unlink()
    file.write_bytes(content)
    assert (computed([7777]), computed([7777])) == ([7777], [])


def test_a_shard_that_cannot_be_mapped_is_not_taken_for_damaged(monkeypatch):
    def no_memory(_):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    TABLE.write(["0"], np.zeros((1, 3)))
    monkeypatch.setattr(store.pa, "memory_map", no_memory)
    with pytest.raises(OSError, match="Cannot allocate"):
        TABLE.find("0")
    assert TABLE.shard_file(["0"]).exists()


def test_the_start_of_other_workers_is_not_taken_for_their_speed(monkeypatch):
    """Four workers start in 100 seconds, and then each takes 10 for a shard."""
    shards, now = store.lacking({TABLE: map(str, range(4 * 20))}), [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def results():
        for number, shard in enumerate(shards):
            now[0] = 110 + 10 * (number // 4)
            yield shard, [np.zeros((4, 3))]

    with Budget(151).enforced():
        store.keep(results(), shards, "", workers=4)
    now[0] = 0
    with Budget(149).enforced(), pytest.raises(OutOfTimeError):
        store.keep(results(), shards, "", workers=4)


def test_a_full_disk_is_an_error_that_leaves_no_shard():
    """A limit on a file's size stands in for it."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, before[1]))
    try:
        with pytest.raises(FullDiskError, match="set CZSL_CACHE to another folder"):
            TABLE.write(["0"], np.zeros((1, 2 * 10**7), np.uint8))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(TABLE.folder.iterdir())


@contextmanager
def read_only(root):
    """File modes do not bind root, so it becomes another user meanwhile."""
    user, paths = os.geteuid(), [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        for path in paths:
            path.chmod(0o755)


def test_a_read_only_cache_is_read_and_what_it_lacks_is_computed_once(monkeypatch, caplog):
    monkeypatch.setattr("tempfile.tempdir", "/tmp")  # which any user can reach
    with TemporaryDirectory() as root:
        monkeypatch.setenv("CZSL_CACHE", root)
        computed(range(4))
        with read_only(Path(root)):
            assert (computed(range(4)), caplog.text) == ([], "")
            assert (computed(range(6)), computed(range(6))) == ([4, 5], [])
    assert caplog.text.count("cannot be written") == 1
