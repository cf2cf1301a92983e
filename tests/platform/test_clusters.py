"""Jobs on a cluster of several nodes, with SeaweedFS as S3 and an MLflow server."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import torch

from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_models.errors import InputError
from czsl_models.io.files import pack
from czsl_models.io.remote import Remote
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.nodes import check_shared
from czsl_platform.runs.opening import open_root
from czsl_platform.runs.folder import RunFolder
from tests.platform.commands import (
    CHECKOUT,
    CZSL,
    SMALL,
    assert_all_end,
    assert_recorded_once,
    descendants,
    free_ports,
    read_json,
    repeated_epochs,
    run,
    started,
    wait_for,
)
from tests.platform.servers import KEY, SECRET, mlflow_server, ray_cluster, s3_server

pytestmark = pytest.mark.slow

EPOCHS = 20
RAY = [Path(sys.executable).with_name("ray")]
TOKEN = {"RAY_AUTH_MODE": "token"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as uri:
        yield uri


@pytest.fixture
def cluster(tmp_path):
    with ray_cluster(tmp_path) as running:
        assert subprocess.run([running.python, "-Ic", "import czsl_platform"], capture_output=True).returncode
        yield running


def submit(cluster, log, *command):
    options = ["--address", cluster.jobs, "--working-dir", "."]
    return started(*RAY, "job", "submit", *options, "--", "python", *command, cwd=CHECKOUT, env=TOKEN, log=log)


def test_a_job_outlives_a_node_and_mlflow_and_another_machine_finishes_it(cluster, s3, clip, data, tmp_path):
    photos, folder, (port,) = (
        shutil.copytree(data, tmp_path / "photos"),
        RunFolder(tmp_path / "head/run"),
        free_ports(1),
    )
    log = tmp_path / "job.log"

    def train_on():
        def epochs():
            return sum(len(trial.history) for trial in folder.read_trials())

        goal = epochs() + 3
        wait_for(lambda: epochs() >= goal or (job.poll() is not None and pytest.fail(log.read_text())))

    cluster.order(add={"num_cpus": 1})
    with ExitStack() as stack, ExitStack() as first_server:
        tracking = first_server.enter_context(mlflow_server(tmp_path, port))
        flags = ["--data", photos, "--backbone", clip, *SMALL, "--workers", 2, "--trials", 2, "--out", folder.path]
        flags += ["--epochs", EPOCHS, "--grace-epochs", EPOCHS, "--storage", s3("bucket/runs")]
        flags += ["--tracking-uri", tracking.replace("://", f"://me:{SECRET}@")]
        job = stack.enter_context(
            submit(cluster, stack.enter_context(log.open("w")), "experiments/sweep_eva.py", *flags)
        )
        train_on()
        workers = descendants(cluster.head, "RayTrainWorker")
        assert len({worker.ppid() for worker in workers}) == len(workers) == 2  # each under a raylet of its own

        shutil.rmtree(photos)  # so that a new node can get them only from the driver
        first_server.close()
        train_on()
        cluster.order(kill=1)
        stack.enter_context(mlflow_server(tmp_path, port))
        cluster.order(add={"num_cpus": 1})
        train_on()
        wait_for(lambda: "MLflow answers again" in log.read_text())
        assert len(list((tmp_path / "cache-2").rglob("array.bin"))) == 2  # train and val, and never test

        cluster.order(preempt=2)  # as a spot machine is, with notice
        cluster.order(add={"num_cpus": 1})
        wait_for(lambda: log.read_text().count("lost its workers") == 2)
        train_on()

        workers = descendants(cluster.head, "RayTrainWorker")
        descendants(cluster.head, "experiments/sweep_eva.py")[-1].kill()
        job.wait()
        assert_all_end(workers)
        wait_for(lambda: cluster.order()["idle"])
        said = log.read_text().partition("Status message")[0]  # after which Ray repeats the last lines
        assert repeated_epochs(said) == [0, 0]
        assert "MLflow does not answer" in said
        before = folder.read_trial(0).history
        shutil.rmtree(folder.path.parent)

        (tmp_path / "laptop").mkdir()
        resume = [*CZSL, "resume", s3("bucket/runs/run"), "--workers", 1, "--concurrent-trials", 1, "--json"]
        output, errors = run(*resume, cwd=tmp_path / "laptop", env={"CZSL_CACHE": str(tmp_path / "laptop/cache")})
        assert_recorded_once(json.loads(output), [EPOCHS] * 2)
        assert repeated_epochs(errors) == [0]

    finished = tmp_path / "laptop/runs/run"
    assert RunFolder(finished).read_trial(0).history[: len(before) - 1] == before[:-1]
    stored = Remote.open(s3("bucket/runs/run"))
    local = {name: content for name, content in pack(finished).items() if name != ".lock"}
    assert {name: (stored / name).read() for name in stored.files()} == local
    assert {"best/model.json", "report.html"} <= local.keys()
    ours = [line for line in log.read_text().splitlines() if "experiments/sweep_eva.py" not in line]  # Ray echoes it
    records = [*local.values(), *pack(tmp_path / "artifacts").values(), (tmp_path / "server.db").read_bytes()]
    for text in (*records, "".join([*ours, output, errors]).encode()):
        assert SECRET.encode() not in text
        assert KEY.encode() not in text


def test_a_job_waits_for_a_gpu_and_writes_under_the_heads_home_unless_other_nodes_cannot_see_it(
    cluster, clip, data, tmp_path
):
    log = tmp_path / "job.log"
    flags = ["--data", data, "--backbone", clip, "--epochs", 1, "--gpus-per-worker", 0.5]
    with (
        log.open("w") as file,
        submit(cluster, file, "experiments/cli.py", "ablate", "probe", *flags, "--seeds", 2) as job,
    ):
        wait_for(lambda: "Waiting for nodes with 1 x 0.5 GPU" in log.read_text(), job)
        cluster.order(add={"num_cpus": 2, "num_gpus": 1})
        wait_for(lambda: len(descendants(cluster.head, "RayTrainWorker")) == 2, job)  # two trials share the GPU
        assert job.wait() == 0, log.read_text()
    assert torch.cuda.is_available() or "a GPU that torch cannot use" in log.read_text()
    (line,) = (line for line in log.read_text().splitlines() if line.startswith("Run folder: "))
    folder = Path(line.removeprefix("Run folder: "))
    assert folder.parent == Path(psutil.Process(cluster.head.pid).environ()["HOME"], "czsl/runs")
    assert read_json(folder / "summary.json")["rows"][0]["trials"] == [0, 1]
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
