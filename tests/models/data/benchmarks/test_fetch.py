import errno
import io
import shutil
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from czsl_models.data import size_limits
from czsl_models.data.benchmarks import download
from czsl_models.data.benchmarks.catalogue import BENCHMARKS, BenchmarkCounts
from czsl_models.data.benchmarks.fetch import fetch
from czsl_models.errors import InputError, RunError
from czsl_models.io import progress
from tests.models.data.helpers import benchmark_files, load, write, write_all, zipped

RAW_PLACES = {
    "mit-states": "release_dataset/images/{state} {obj}/{file}",
    "ut-zappos": "ut-zap50k-images/{obj}/{state}/Maker/{file}",
}


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each of `server.mishaps` spoils one response: a status, or "cut" for half the bytes."""

    def do_GET(self):
        server, content = self.server, self.server.files.get(self.path)
        tag = f'"{hash(content)}"'
        resumes = server.resumes and self.headers.get("If-Range", tag) == tag
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if resumes else 0
        server.starts.append(start)
        mishap = server.mishaps.pop(0) if server.mishaps else None
        if content is None or isinstance(mishap, int):
            self.send_error(mishap or 404)
            return
        rest = content[start:]
        self.send_response(200 if not start else 206 if rest else 416)
        span = f"{start}-{len(content) - 1}" if rest else "*"
        self.send_header("Content-Range", f"bytes {span}/{len(content)}")
        self.send_header("Content-Length", str(len(rest)))
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(rest[: len(rest) // 2] if mishap else rest)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(cache, monkeypatch):
    """A server on loopback, which stands in for every published address."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.mishaps, server.starts, server.resumes = {}, [], [], True
        server.address = f"http://127.0.0.1:{server.server_port}"
        for name, benchmark in BENCHMARKS.items():
            addresses = tuple(f"{server.address}/{number}" for number in range(len(benchmark.addresses)))
            small = replace(benchmark, addresses=addresses, counts=BenchmarkCounts(3, 3, 4, 1, 1, 1, 1))
            monkeypatch.setitem(BENCHMARKS, name, small)
        monkeypatch.setattr(download, "PAUSES", (0, 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def tarred(files, kind=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.type = len(content), kind
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize("name", RAW_PLACES)
def test_a_fetched_benchmark_is_found_by_name_and_not_fetched_twice(tmp_path, server, name):
    files = benchmark_files(place=RAW_PLACES[name])
    lists = {f"{top}/{file}": files[file] for top in ("mit-states", "ut-zap50k") for file in files if "split" in file}
    server.files = {"/0": zipped({file: files[file] for file in files if "split" not in file}), "/1": tarred(lists)}
    assert fetch(name) == fetch(name)
    assert len(server.starts) == 2
    assert load(name).fingerprint == load(write_all(tmp_path / "prepared", benchmark_files())).fingerprint


@pytest.mark.parametrize("top", ["", "cgqa/", "data/cgqa/"])
def test_a_local_archive_may_have_any_root_and_is_kept(tmp_path, server, top):
    archive = write(tmp_path / "a.zip", zipped({top + name: content for name, content in benchmark_files().items()}))
    fetch("cgqa", [str(archive)])
    assert len(load("cgqa").splits["train"]) == 4
    assert archive.exists()
    assert not server.starts


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_is_retried(server, resumes):
    server.files["/0"], server.mishaps, server.resumes = zipped(benchmark_files()), [503, "cut"], resumes
    assert fetch("cgqa").is_dir()
    assert server.starts == [0, 0, len(server.files["/0"]) // 2 if resumes else 0]


def test_a_download_that_fails_leaves_no_copy_and_the_next_one_carries_on(server):
    server.files["/0"], server.mishaps = zipped(benchmark_files()), ["cut", *[503] * 5]
    with pytest.raises(RunError, match="again to carry on"):
        fetch("cgqa")
    assert not BENCHMARKS["cgqa"].root.exists()
    assert fetch("cgqa").is_dir()
    assert server.starts[-1] > 0


def test_a_download_goes_on_for_as_long_as_it_makes_progress(tmp_path, server):
    server.files["/0"], server.mishaps = bytes(range(256)) * 4, ["cut"] * 8
    download.download(f"{server.address}/0", tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == server.files["/0"]


def test_a_dead_address_points_to_from():
    with pytest.raises(InputError, match=r"404.*--from"):
        fetch("cgqa")


def test_a_full_disk_leaves_no_copy_and_the_download_is_not_repeated(server, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    server.files["/0"] = zipped(benchmark_files())
    with monkeypatch.context() as full:
        full.setattr(shutil, "copyfileobj", refuse)
        with pytest.raises(OSError, match="No space"):
            fetch("cgqa")
    assert not BENCHMARKS["cgqa"].root.exists()
    assert fetch("cgqa").is_dir()
    assert server.starts == [0, len(server.files["/0"])]


REFUSED = {
    "would leave the folder": lambda files: zipped(files | {"../escaped": b""}),
    "'/escaped' would leave": lambda files: tarred(files | {"/escaped": b""}),
    "is a link": lambda files: tarred({"link": b""}, tarfile.SYMTYPE),
    "cut off": lambda files: zipped(files)[:-99],
    "is damaged": lambda files: tarred(files)[:-6],
    "hold no metadata": lambda files: zipped({"images/a.jpg": b""}),
    "pictures are missing": lambda files: zipped({name: files[name] for name in files if "red_" not in name}),
    "train pairs: 1, published 4": lambda files: zipped(benchmark_files({"train": [("red", "car")]})),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_wrong_archive_is_refused_and_leaves_nothing(tmp_path, cache, cause):
    archive = write(tmp_path / "archive", REFUSED[cause](benchmark_files()))
    with pytest.raises(InputError, match=cause):
        fetch("cgqa", [str(archive)])
    assert {path.name for path in cache.rglob("*")} <= {"benchmarks", "cgqa", ".lock"}
    assert not BENCHMARKS["cgqa"].root.exists()


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(size_limits, "ARCHIVE_BYTES", 99)
    with pytest.raises(InputError, match="limit of 99 bytes"):
        fetch("cgqa", [str(write(tmp_path / "archive", pack({"large": bytes(100)})))])


def test_an_archive_with_too_many_entries_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "ARCHIVE_ENTRIES", 3)
    with pytest.raises(InputError, match="limit of 3 entries"):
        fetch("cgqa", [str(write(tmp_path / "a.zip", zipped(benchmark_files())))])


def test_a_file_that_changed_on_the_server_is_downloaded_afresh_with_progress(tmp_path, server, monkeypatch, caplog):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    caplog.set_level("INFO", "czsl_models")
    server.files["/0"], server.mishaps = b"old" * 100, ["cut", *[503] * 5]
    with pytest.raises(RunError):
        download.download(f"{server.address}/0", tmp_path / "file")
    server.files["/0"] = b"new" * 100
    download.download(f"{server.address}/0", tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"new" * 100
    assert "Downloading 0: 0 of 300" in caplog.messages
