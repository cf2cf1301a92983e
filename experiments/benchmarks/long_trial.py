"""The CPU time that the driver spends on an epoch, early and late in a long trial."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import czsl
from experiments.benchmarks.commands import SMALL_BACKBONE, write_six_pictures
from experiments.benchmarks.measuring import BenchmarkResult, Timing
from experiments.benchmarks.setting import Setting

EPOCHS, FEWEST_EPOCHS = 1000, 10


def driver_cost(setting: Setting) -> list[BenchmarkResult]:
    """One trial on a local Ray, with this process as its driver. It compares the last tenth with the first."""
    epochs = max(round(EPOCHS * setting.scale), FEWEST_EPOCHS)
    with TemporaryDirectory() as name, _cpu_time_at_each_epoch() as times:
        czsl.train(
            "probe",
            data=write_six_pictures(Path(name, "data")),
            backbone=setting.backbone or SMALL_BACKBONE,
            epochs=epochs,
            address="local",
            out=Path(name, "run"),
            tracking_uri=f"sqlite:///{name}/mlflow.db",
        )
    work = f"the driver's CPU time for an epoch, in a trial of {len(times):,}"
    return [BenchmarkResult.ratio(work, first_and_last_tenth(times), "last", "first", "about 1")]


def first_and_last_tenth(times: list[float]) -> dict[str, Timing]:
    """The mean seconds for an epoch in each, from the clock's reading after every epoch."""
    tenth = len(times) // 10
    seconds = {"first": times[tenth] - times[0], "last": times[-1] - times[-1 - tenth]}
    return {part: Timing([total / tenth]) for part, total in seconds.items()}


@contextmanager
def _cpu_time_at_each_epoch() -> Iterator[list[float]]:
    """Yields a list, which gets this process's CPU time whenever czsl logs an epoch."""
    times: list[float] = []

    class Clock(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if re.match(r"trial 0 epoch \d+/", record.getMessage()):
                times.append(time.process_time())

    logger, clock = logging.getLogger("czsl_platform"), Clock()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(clock)
    try:
        yield times
    finally:
        logger.removeHandler(clock)
        logger.setLevel(level)
