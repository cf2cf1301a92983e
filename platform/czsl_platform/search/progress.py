"""The interface through which trials are shown while they run. This one logs a line for each event."""

import logging
import time
from contextlib import ExitStack
from datetime import timedelta
from typing import Self

from czsl_platform.runs.spec import RunSpec
from czsl_platform.runs.trial import Trial, format_params

logger = logging.getLogger(__name__)


class TrialProgress(ExitStack):
    def __init__(self, title: str, spec: RunSpec, count: int, seconds: float | None = None) -> None:
        """`count` trials are to be trained, in at most `seconds`."""
        super().__init__()
        self.title = title
        self.spec = spec
        self.count = count
        self.seconds = seconds
        self.metric_name = f"val {spec.metric.removeprefix('closed/')}"
        self.trials: dict[int, Trial] = {}
        self._done_before = 0.0  # the work of earlier commands, in trials
        self._started = time.monotonic()
        self._first_step: float | None = None  # the workers start only once, so that time is left out of estimates

    def __enter__(self) -> Self:
        self._started = time.monotonic()  # the pictures may have been encoded meanwhile
        return self

    def add_earlier(self, trial: Trial) -> None:
        self.trials[trial.id] = trial
        self._done_before += _share_done(trial)

    def advance(self, trial: int, share: float) -> None:
        """A trial has done this share of its steps."""
        self._first_step = self._first_step or time.monotonic()
        self.trials[trial].progress = share

    def update(self, trial: Trial) -> None:
        """A trial has started, finished an epoch, or ended."""
        self.trials[trial.id] = trial
        if not trial.error:
            self.show_event(f"trial {trial.id} {self._event(trial)} ({self.times()})")

    def show_event(self, line: str) -> None:
        logger.info(line)

    def times(self) -> str:
        """The time that has gone, and an estimate of what is left once there is one."""
        now = time.monotonic()
        elapsed = now - self._started
        done = sum(map(_share_done, list(self.trials.values())))  # a copy, since another thread may add a trial
        if not self._done_before < done < self.count:
            return f"{_clock(elapsed)} gone"
        training_seconds = now - (self._first_step or self._started)
        left = training_seconds * (self.count - done) / (done - self._done_before)
        if self.seconds:
            left = min(left, max(self.seconds - elapsed, 0))
        return f"{_clock(elapsed)} gone, about {_clock(left)} left"

    def _event(self, trial: Trial) -> str:
        if trial.status != "running":
            return trial.status
        if not trial.history:
            return f"started {format_params(trial.params)}".strip()
        epoch = trial.history[-1]
        loss = f"loss {epoch.losses['loss']:.3f}, " if "loss" in epoch.losses else ""
        return f"epoch {epoch.number}/{trial.planned_epochs}: {loss}{self.metric_name} {epoch.score:.1f}"


def _share_done(trial: Trial) -> float:
    return trial.progress if trial.status in ("running", "interrupted") else 1


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
