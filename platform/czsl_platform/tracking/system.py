"""The load of the driver's machine, sampled by MLflow's own monitors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event

from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
from mlflow.system_metrics.metrics.disk_monitor import DiskMonitor
from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor
from mlflow.system_metrics.metrics.network_monitor import NetworkMonitor

from czsl_models.io.timeouts import in_background

SAMPLE_SECONDS = 10
CPU_CURVE = "system/cpu_utilization_percentage"


@contextmanager
def sampling(log: Callable[[dict[str, float]], None]) -> Iterator[None]:
    """Pass on a sample now and then, and a last one when the block ends."""
    monitors, ended = [CPUMonitor(), DiskMonitor(), NetworkMonitor()], Event()
    with suppress(Exception):  # it needs nvidia-ml-py and a driver
        monitors.append(GPUMonitor())

    def take() -> dict[str, float]:
        sample: dict[str, float] = {}
        for monitor in monitors:
            monitor.collect_metrics()
            sample |= monitor.aggregate_metrics()
            monitor.clear_metrics()
        return {f"system/{name}": value for name, value in sample.items()}

    def keep_sampling() -> None:
        take()  # the first reading of a CPU's load only starts its count
        while not ended.wait(SAMPLE_SECONDS):
            log(take())
        log(take())

    thread = in_background(keep_sampling)
    try:
        yield
    finally:
        ended.set()
        thread.exception()
