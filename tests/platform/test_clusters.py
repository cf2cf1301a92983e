"""Jobs on a cluster of several nodes, with SeaweedFS as S3 and an MLflow server."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

import czsl
from czsl_models.core.devices import gpu_fault
from czsl_models.data.config import DataConfig
from czsl_models.data.images import MISSING
from czsl_models.data.load import load_dataset
from czsl_models.errors import InputError
from czsl_models.io.files import pack
from czsl_models.io.remote import Remote
from czsl_models.saved.model import SavedModel, load_model, save_model
from czsl_platform import main
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.nodes import check_shared
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.opening import open_root
from tests.platform.commands import (
    CHECKOUT,
    CZSL,
    RAY,
    SMALL,
    assert_all_end,
    assert_recorded_once,
    descendants,
    free_ports,
    repeated_epochs,
    started,
    wait_for,
)
from tests.platform.servers import KEY, SECRET, mlflow_server, ray_cluster, s3_server
from tests.small import CPU, encoded_pictures

pytestmark = pytest.mark.slow

EPOCHS = 10
TOKEN = {"RAY_AUTH_MODE": "token"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as uri:
        yield uri


def submit(cluster, log, *command):
    assert subprocess.run([cluster.python, "-Ic", "import czsl_platform"], capture_output=True).returncode
    options = ["--address", cluster.jobs, "--working-dir", "."]
    return started(*RAY, "job", "submit", *options, "--", "python", *command, cwd=CHECKOUT, env=TOKEN, log=log)


def assert_no_credentials(*contents):
    assert not any(word.encode() in content for word in (KEY, SECRET) for content in contents)


class Job:
    """An endless training by two workers, each on a node of its own."""

    def __init__(self, cluster, home):
        self.cluster, self.home, self.folder = cluster, home, RunFolder(home / "head/run")
        self.process = None
        self.node = 0  # the latest to be added

    @property
    def log(self):
        text = (self.home / "job.log").read_text().partition("Status message")[0]  # then Ray repeats the last lines
        return "".join(line for line in text.splitlines(True) if "experiments/sweep_eva.py" not in line)  # an echo

    def add_node(self):
        self.cluster.order(add={"num_cpus": 1})
        self.node += 1

    def train_on(self):
        def epochs():
            assert self.process.poll() is None, self.log
            return len(list(self.folder.path.glob("trials/0/epochs/*.json")))

        goal = epochs() + 3
        wait_for(lambda: epochs() >= goal)


class TestAJobOnTwoNodes:
    @pytest.fixture(scope="class")
    def job(self, s3, clip, data, tmp_path_factory):
        home = tmp_path_factory.mktemp("job")
        with ray_cluster(home, takes_jobs=True) as cluster, (home / "job.log").open("w") as log:
            job = Job(cluster, home)
            job.add_node()
            flags = ["--data", shutil.copytree(data, home / "photos"), "--backbone", clip, *SMALL, "--workers", 2]
            flags += ["--trials", 1, "--epochs", 10_000, "--out", job.folder.path, "--storage", s3("bucket/jobs")]
            with submit(cluster, log, "experiments/sweep_eva.py", *flags) as job.process:
                job.train_on()
                shutil.rmtree(home / "photos")  # so that a new node can get them only from the driver
                yield job

    @pytest.mark.parametrize("fault", ["kill", "preempt"])
    def test_it_outlives_a_lost_node(self, job, fault):
        workers, earlier = descendants(job.cluster.head, "RayTrainWorker"), len(job.log)
        assert len({worker.ppid() for worker in workers}) == len(workers) == 2  # each under a raylet of its own
        job.cluster.order(**{fault: job.node})
        job.add_node()
        wait_for(lambda: "goes on after" in job.log[earlier:], job.process)
        job.train_on()
        wait_for(lambda: repeated_epochs(job.log[earlier:]))
        assert (job.log[earlier:].count("lost its workers"), repeated_epochs(job.log[earlier:])) == (1, [0])
        assert len(list((job.home / f"cache-{job.node}").glob("store/*/*.arrow"))) == 2  # train and val, and never test

    def test_its_killed_driver_leaves_the_cluster_idle(self, job):
        workers = descendants(job.cluster.head, "RayTrainWorker")
        descendants(job.cluster.head, "experiments/sweep_eva.py")[-1].kill()
        job.process.wait()
        assert_all_end(workers)
        wait_for(lambda: job.cluster.order()["idle"])
        assert_no_credentials(job.log.encode())


def test_another_machine_finishes_a_killed_run_from_s3(s3, clip, data, tmp_path, monkeypatch, capsys):
    first, laptop, (port,) = tmp_path / "first", tmp_path / "laptop", free_ports(1)
    flags = ["--data", shutil.copytree(data, first / "photos"), "--backbone", clip, *SMALL, "--in-process"]
    flags += ["--trials", 2, "--epochs", EPOCHS, "--scheduler", "none", "--storage", s3("bucket/runs"), "--out", "run"]
    with mlflow_server(tmp_path, port) as tracking:
        flags += ["--tracking-uri", tracking.replace("://", f"://me:{SECRET}@")]
        with started(*CZSL, "sweep", "eva", *flags, cwd=first) as process:
            wait_for((first / "run/trials/0/epochs/3.json").exists, process)
            process.kill()
            first_log = process.stderr.read()
        before = RunFolder(first / "run").read_trial(0).history
        shutil.rmtree(first)

        laptop.mkdir()
        monkeypatch.chdir(laptop)
        monkeypatch.setenv("CZSL_CACHE", str(laptop / "cache"))
        monkeypatch.setattr("czsl_platform.runs.storage.LEASE_SECONDS", 2)  # the killed process's claim must lapse
        assert main(["resume", s3("bucket/runs/run"), "--in-process", "--json"]) == 0
        output, errors = capsys.readouterr()
        assert_recorded_once(json.loads(output), [EPOCHS] * 2)
    assert repeated_epochs(errors) == [0]
    assert RunFolder(laptop / "runs/run").read_trial(0).history[: len(before) - 1] == before[:-1]
    stored = Remote.open(s3("bucket/runs/run"))
    local = {name: content for name, content in pack(laptop / "runs/run").items() if name != ".lock"}
    assert {name: (stored / name).read() for name in stored.files()} == local
    assert {"best/model.json", "report.html"} <= local.keys()
    records = [*local.values(), *pack(tmp_path / "artifacts").values(), (tmp_path / "server.db").read_bytes()]
    assert_no_credentials(*records, (first_log + output + errors).encode())


@pytest.fixture
def cluster(tmp_path):
    with ray_cluster(tmp_path, takes_jobs=True) as running:
        yield running


def test_a_job_waits_for_a_gpu_and_writes_under_the_heads_home_unless_other_nodes_cannot_see_it(
    cluster, clip, data, tmp_path
):
    """On a machine with no GPU, the new node has two that torch cannot use, which fails each trial."""
    log, fault = tmp_path / "job.log", gpu_fault(0)
    flags = ["--data", data, "--backbone", clip, "--epochs", 1, "--workers", 2]
    flags += ["--gpus-per-worker", 1 if fault else 0.5]  # whole ones ask for NCCL
    with (
        log.open("w") as file,
        submit(cluster, file, "experiments/cli.py", "ablate", "probe", *flags, "--seeds", 2) as job,
    ):
        wait_for(lambda: "Waiting for nodes with 2 x" in log.read_text(), job)
        cluster.order(add={"num_cpus": 2, "num_gpus": 2 if fault else 1})
        assert (job.wait() == 0) == (fault is None), log.read_text()
    (folder,) = Path(psutil.Process(cluster.head.pid).environ()["HOME"], "czsl/runs").glob("*probe*")
    assert str(folder) in log.read_text()
    trials = RunFolder(folder).read_trials()
    assert len(trials) == 2
    assert all(fault in trial.error if fault else trial.status == "completed" for trial in trials)
    assert "lost its workers" not in log.read_text()
    wait_for(lambda: cluster.order()["idle"])

    # The nodes here share a disk. But /proc/self/fd/N is a folder only in the process that has opened it.
    own = os.dup2(os.open(tmp_path, os.O_RDONLY), 987, inheritable=False)
    with connect(cluster.address):
        check_shared(tmp_path)
        with pytest.raises(InputError, match=r"one node's own.*--storage"):
            check_shared(Path(f"/proc/self/fd/{own}"))
    os.close(own)


def test_data_at_a_uri_is_fetched_once_and_again_when_it_changes(s3, data, dataset, tmp_path):
    folder = Remote.open(s3("bucket/my%20photos"))
    for path in data.iterdir():
        (folder / path.name).upload(path)
    first = load_dataset(DataConfig(data=s3("bucket/my%20photos")))
    assert (first.name, first.fingerprint) == ("my photos", dataset.fingerprint)
    paths = first.splits["train"].paths[:2]
    before = [path.stat().st_ino for path in paths]
    (tmp_path / "new.png").write_bytes(paths[0].read_bytes() + b"more")
    (folder / paths[0].name).upload(tmp_path / "new.png")
    assert load_dataset(DataConfig(data=s3("bucket/my%20photos/labels.csv"))).fingerprint != first.fingerprint
    assert [path.stat().st_ino == node for path, node in zip(paths, before, strict=True)] == [False, True]


def test_a_wrong_key_bucket_or_port_is_refused(s3):
    good, (closed,) = s3("bucket/runs"), free_ports(1)
    open_root(good)
    elsewhere = re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{closed}", good)
    for uri in (good.replace(SECRET, "wrong"), s3("No_Such_Bucket/runs"), elsewhere):
        with pytest.raises(InputError, match="cannot write to the storage"):
            open_root(uri)


@pytest.fixture
def two_nodes(tmp_path):
    with ray_cluster(tmp_path) as running:
        running.order(add={"num_cpus": 1})
        yield running.address


def test_two_nodes_with_their_own_caches_fit_and_label_as_this_process_does(
    two_nodes, s3, small, data, dataset, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("czsl_models.data.store.SHARD_ROWS", 16)
    settings, features = small["settings"] | {"pictures.size": 16}, {}
    for place, where in {"here": {}, "ray": {"in_process": False, "address": two_nodes}}.items():
        monkeypatch.setenv("CZSL_CACHE", str(tmp_path / place))
        with encoded_pictures() as count:
            run = czsl.fit(models=["gda"], **small | where | {"settings": settings}, folds=3, out=f"{place}-run")
            model = load_model(run.folder / "best", CPU).model
            rows = [model.inputs(split) for split in dataset.splits.values()]
            features[place] = rows, run.summary["expected"], run.summary["fit"]["suspects"]
        assert count() == (122 + 2 if place == "here" else 0)  # with a white and a grey picture
    np.testing.assert_equal(features["ray"], features["here"])

    for path in sorted(data.glob("*.png"))[:40]:
        (Remote.open(s3("bucket/new")) / path.name).upload(path)
    (Remote.open(s3("bucket/new")) / "broken.png").upload(data / "labels.csv")
    command = ["predict", "ray-run/best", s3("bucket/new"), str(data), "--world", "open"]
    assert main([*command, "--out", "here.csv"]) == 2
    assert main([*command, "--out", "ray.csv", "--address", two_nodes, "--cpus-per-worker", "1"]) == 2
    errors = capsys.readouterr().err
    assert errors.count("1 of 163 pictures could not be read") == 2
    assert (tmp_path / "ray.csv").read_text() == (tmp_path / "here.csv").read_text()
    assert_no_credentials(errors.encode(), (tmp_path / "ray.csv").read_bytes())


def test_a_table_may_list_pictures_at_uris_or_lie_beside_them(s3, make_model, data, tmp_path, capsys):
    save_model(SavedModel(make_model(), {"closed": 0, "open": 0}), tmp_path / "model")
    (tmp_path / "names.csv").write_text("path\na b.png\ngone.png\n")
    (tmp_path / "uris.csv").write_text(f"path\n{s3('bucket/shop/a%20b.png')}\n{s3('bucket/shop/gone.png')}\n")
    for name, source in {"a b.png": data / "1.png", "names.csv": tmp_path / "names.csv"}.items():
        (Remote.open(s3("bucket/shop")) / name).upload(source)
    (expected,) = czsl.load(tmp_path / "model").predict([data / "1.png"])
    for source in (
        [s3("bucket/shop/names.csv")],
        [tmp_path / "uris.csv"],
        [tmp_path / "names.csv", "--pictures-in", s3("bucket/shop")],
    ):
        assert main(list(map(str, ["predict", tmp_path / "model", *source, "--json"]))) == 2
        output, errors = capsys.readouterr()
        found, gone = json.loads(output)
        assert (found["predictions"], gone["error"]) == (list(map(vars, expected)), MISSING)
        assert_no_credentials((output + errors).encode())
