import pytest

from czsl_models.errors import InputError
from czsl_models.eva import EvaConfig
from czsl_platform.cluster.placement import Placement, place
from czsl_platform.runs.config import ClusterConfig, RunConfig

LAPTOP = [{"CPU": 2}]
GPUS = [{"CPU": 0}, {"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1}]


@pytest.mark.parametrize(
    ("nodes", "fields", "expected"),
    [
        (LAPTOP, {}, Placement(1, 2, 0, trials=1)),
        (LAPTOP, {"workers": 2}, Placement(2, 1, 0, trials=1)),
        (LAPTOP, {"cpus_per_worker": 1}, Placement(1, 1, 0, trials=2)),
        ([{"CPU": 32}], {}, Placement(1, 8, 0, trials=4)),
        ([{"CPU": 3}, {"CPU": 3}], {"workers": 3}, Placement(3, 1, 0, trials=2)),
        (GPUS, {}, Placement(1, 4, 1, trials=3)),
        (GPUS, {"workers": 2}, Placement(2, 4, 1, trials=1)),
        (GPUS, {"gpus_per_worker": 0.4}, Placement(1, 2, 0.4, trials=6)),
        ([{"CPU": 4, "GPU": 4}], {}, Placement(1, 1, 1, trials=4)),
        (GPUS, {"gpus_per_worker": 0}, Placement(1, 8, 0, trials=2)),
    ],
)
def test_workers_get_what_the_nodes_can_really_give(nodes, fields, expected):
    assert place(RunConfig(model=EvaConfig(), **fields), nodes) == expected


@pytest.mark.parametrize(
    ("nodes", "fields"),
    [
        (LAPTOP, {"workers": 3}),
        (LAPTOP, {"gpus_per_worker": 1}),
        (GPUS, {"workers": 4}),
        (GPUS, {"cpus_per_worker": 9}),
    ],
)
def test_what_the_cluster_can_never_give_is_refused(nodes, fields):
    with pytest.raises(InputError, match=r"cannot be had.*Lower --workers"):
        place(RunConfig(model=EvaConfig(), **fields), nodes)


@pytest.mark.parametrize(("gpus", "backend"), [(0, "gloo"), (0.5, "gloo"), (1, "nccl")])
def test_only_workers_with_whole_gpus_use_nccl(gpus, backend):
    assert place(RunConfig(model=EvaConfig(), workers=2, gpus_per_worker=gpus), GPUS).backend == backend


@pytest.mark.parametrize(
    ("variable", "asked", "cpus"),
    [("", None, 8), ("3", None, 3), ("2,1", None, 2), ("99", None, 8), ("0", None, 8), ("many", None, 8), ("1", 4, 4)],
)
def test_a_run_in_this_process_obeys_omp_num_threads_unless_it_names_its_cpus(monkeypatch, variable, asked, cpus):
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert place(ClusterConfig(cpus_per_worker=asked, in_process=True), [{"CPU": 16}]).cpus == cpus
