"""A trial as Ray Tune sees it: each step is an epoch of a crew. It runs on the driver's node."""

from typing import Any

import ray
from ray import tune

from czsl_platform.cluster.board import NEWS
from czsl_platform.cluster.crew import Crew
from czsl_platform.cluster.messages import GO_ON, Assignment, Failure, Job
from czsl_platform.folders.run_folder import RunFolder

RETRIES = 3  # of one epoch


class TrialDriver(tune.Trainable):
    def setup(self, config: dict[str, Any], job: Job) -> None:  # type: ignore[override]
        self._job = job
        self._crew: Crew | None = None
        self._begun = False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._begun = False
        return True

    def step(self) -> dict[str, Any]:
        """A failure is returned and not raised, so that Tune keeps this process for the next trial."""
        for retries in reversed(range(RETRIES + 1)):
            self._crew = self._crew or Crew(self._job)
            outcome = self._crew.obey(GO_ON if self._begun else self._assignment())
            self._begun = not isinstance(outcome, Failure)
            if not isinstance(outcome, Failure):
                return {"epoch": outcome["number"], "val_auc": outcome["val"]["auc_exact"], "record": outcome}
            if outcome.status != "diverged":  # its processes may be dead, or their GPUs in a bad state
                self.cleanup()
            if outcome.is_final or not retries:
                break
            news = f"trial {self.config['id']} lost its workers, and gets new ones ({outcome.error})"
            self._job.board.post.remote(NEWS, news)
        return {"done": True, "failure": vars(outcome)}

    def cleanup(self) -> None:
        if self._crew:
            self._crew.dismiss()
        self._crew = None

    def _assignment(self) -> Assignment:
        folder = RunFolder(self._job.folder)
        trial = folder.read_trial(self.config["id"])
        files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in folder.checkpoints(trial.id)}
        return Assignment(trial.id, self._job.settings.replace(trial.params), len(trial.history), ray.put(files))
