"""Sharing a cluster among workers and trials. Ray would wait for ever for what it cannot give, so we count first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from czsl_models.errors import InputError
from czsl_models.io.parallel import usable_cores
from czsl_platform.runs.config import ClusterConfig

Node = Mapping[str, float]  # its resources, as Ray lists them

MOST_CPUS = 8  # for one worker; further cores are better spent on further trials
MOST_CPUS_BESIDE_A_GPU = 4  # to load the next batch while the step runs


@dataclass(frozen=True)
class Placement:
    workers: int  # of one trial
    cpus: int  # of one worker
    gpus: float  # of one worker
    trials: int  # that fit at once

    @property
    def all_workers(self) -> int:
        return self.workers * self.trials

    @property
    def devices(self) -> str:
        return f"{self.gpus:g} GPU and {self.cpus} CPU" if self.gpus else f"{self.cpus} CPU"

    @property
    def backend(self) -> str:
        """How the workers exchange gradients. NCCL refuses two workers on one GPU."""
        return "nccl" if self.gpus == 1 and self.workers > 1 else "gloo"

    def __str__(self) -> str:
        return f"{self.workers} x {self.devices} for each trial, room for {self.trials} at once"


def place(config: ClusterConfig, nodes: Sequence[Node]) -> Placement:
    """Choose each worker's CPUs and GPUs, and count the trials that fit on the nodes. Refuse a run if none fits."""
    all_cpus = sum(node.get("CPU", 0) for node in nodes)
    all_gpus = sum(node.get("GPU", 0) for node in nodes)
    gpus = min(all_gpus, 1) if config.gpus_per_worker == "auto" else config.gpus_per_worker
    most_cpus = MOST_CPUS_BESIDE_A_GPU if gpus else MOST_CPUS
    if config.in_process:
        most_cpus = min(most_cpus, usable_cores())  # which obeys OMP_NUM_THREADS
    cpu_choices = [config.cpus_per_worker] if config.cpus_per_worker else range(most_cpus, 0, -1)
    wanted_workers = config.workers
    if gpus:  # no GPU should be idle for lack of CPUs
        wanted_workers = max(wanted_workers, room_for(nodes, min(cpu_choices), gpus))
    for cpus in cpu_choices:
        room = room_for(nodes, cpus, gpus)
        if room >= wanted_workers:
            return Placement(config.workers, cpus, gpus, trials=room // config.workers)
    if config.in_process:
        raise InputError(
            f"this machine has {all_cpus:g} CPU and {all_gpus:g} GPU. Lower --cpus-per-worker or --gpus-per-worker."
        )
    raise InputError(
        f"--workers {config.workers} with {cpus} CPU and {gpus:g} GPU each cannot be had: the cluster has "
        f"{all_cpus:g} CPU and {all_gpus:g} GPU, which is room for {room}. "
        "Lower --workers, --gpus-per-worker or --cpus-per-worker, or give the --address of a larger cluster."
    )


def this_machine() -> Node:
    """What a local cluster would have, found without starting one."""
    # A trial's Tune actor imports this module, and must not import torch.
    from joblib import cpu_count

    from czsl_models.core.devices import usable_gpus

    return {"CPU": cpu_count(), "GPU": len(usable_gpus())}


def check_local_gpus(config: ClusterConfig) -> None:
    """Warn of each GPU that cannot be used. If that leaves none, refuse a run that asked for GPUs."""
    from czsl_models.core.devices import gpu_fault, usable_gpus

    if config.gpus_per_worker and not usable_gpus() and config.gpus_per_worker != "auto":
        raise InputError(f"--gpus-per-worker needs a GPU, and this machine has none that can be used: {gpu_fault(0)}")


def room_for(nodes: Sequence[Node], cpus: int, gpus: float) -> int:
    """How many workers of this size the nodes hold."""
    return sum(_room_on(node, cpus, gpus) for node in nodes)


def _room_on(node: Node, cpus: int, gpus: float) -> int:
    by_cpu = int(node.get("CPU", 0) // cpus)
    return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpus)) if gpus else by_cpu
