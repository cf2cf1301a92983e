"""What an epoch costs the driver, early and late in a long trial."""

import logging
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import czsl
from czsl_platform.workflows.logs import logging_to
from experiments.benchmarks.measuring import Result, Timing
from experiments.benchmarks.setting import Setting
from experiments.benchmarks.start_up import write_pictures

EPOCHS = 1000


class _EpochClock(logging.Handler):
    """This process's CPU time, over all its threads, as each epoch is recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if re.match(r"trial 0 epoch \d+/", record.getMessage()):
            self.times.append(time.process_time())


def driver_cost(setting: Setting) -> list[Result]:
    """One trial on a local Ray, with this process as its driver. It compares the last tenth with the first."""
    epochs, clock = max(round(EPOCHS * setting.scale), 20), _EpochClock()
    with TemporaryDirectory() as name, logging_to(clock):
        write_pictures(Path(name, "data"))
        czsl.train(
            "probe",
            data=Path(name, "data"),
            backbone=setting.backbone or "resnet18.a1_in1k",
            epochs=epochs,
            address="local",
            out=Path(name, "run"),
            tracking_uri=f"sqlite:///{name}/mlflow.db",
        )
    tenth, times = epochs // 10, clock.times
    seconds = {"first": times[tenth] - times[0], "last": times[-1] - times[-1 - tenth]}
    timings = {part: Timing([total / tenth]) for part, total in seconds.items()}
    return [
        Result.ratio(
            f"the driver's CPU time for an epoch, in a trial of {epochs:,}", timings, "last", "first", "about 1"
        )
    ]
