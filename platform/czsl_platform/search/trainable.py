"""A trial as Ray Tune sees it: each step is one epoch of a worker group. It runs on the driver's node."""

import logging
from typing import Any

import ray
from ray import tune

from czsl_models.core.memory import fallback_notice, fallbacks
from czsl_models.core.results import Epoch
from czsl_platform.cluster.scaling import remove_abandoned_groups
from czsl_platform.execution.job import Assignment, Failure
from czsl_platform.execution.messages import Link, LogLine, Start, as_metrics
from czsl_platform.execution.worker_group import WorkerGroup, WorkersLostError
from czsl_platform.runs.folder import RunFolder

RETRIES = 3  # of one epoch, after the workers are lost


class TrialActor(tune.Trainable):
    """Its config is every setting under its dotted name, and the number of the `trial`."""

    def setup(self, config: dict[str, Any], link: Link) -> None:  # type: ignore[override]
        remove_abandoned_groups()  # this actor may replace one that was killed
        self._link = link
        self._workers: WorkerGroup | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._begun = False
        self._fallbacks = fallbacks(new_config, self._link.placement.workers)
        self._fallback: dict[str, Any] = {}
        return True

    def step(self) -> dict[str, Any]:
        """A failure is returned and not raised, so that Tune keeps this process for the next trial."""
        for retries in reversed(range(RETRIES + 1)):
            try:
                result = self._run_epoch_within_memory()
                break
            except WorkersLostError as lost:
                result, self._begun = lost.args[0], False
                if retries:
                    news = f"trial {self.config['trial']} lost its workers, and gets new ones ({result.error})"
                    self._link.events.put(LogLine(logging.WARNING, news))
        if isinstance(result, Failure):
            return {"done": True, "failure": result}
        return {**as_metrics(result), "record": result}

    def cleanup(self) -> None:
        if self._workers:
            self._workers.shut_down()
        self._workers = None

    def _run_epoch_within_memory(self) -> Epoch | Failure:
        """New workers go on from the last epoch, with settings that need less."""
        while isinstance(result := self._run_epoch(), Failure) and result.may_fit_with_less:
            if not (fallback := next(self._fallbacks, None)):
                break
            self._fallback = fallback
            self._link.events.put(
                LogLine(logging.WARNING, f"trial {self.config['trial']}: {fallback_notice(fallback)}")
            )
        return result

    def _run_epoch(self) -> Epoch | Failure:
        if not (self._workers and self._workers.is_running):
            self.cleanup()
            self._workers, self._begun = WorkerGroup(self._link), False
        if self._begun:
            return self._workers.run_epoch("continue")
        settings = self.config | self._fallback
        assignment = Assignment.read(RunFolder(self._link.folder), settings.pop("trial"), settings)
        self._begun = True
        return self._workers.run_epoch(Start(ray.put(assignment)))
