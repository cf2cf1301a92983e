"""The trials while they run: a live table in a terminal, and a line for each event in a log."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich import box
from rich.live import Live
from rich.table import Table

from czsl_models.core.space import Value
from czsl_platform.cli.output import err, warn
from czsl_platform.search.trial import Trial

MOST_ROWS = 12
STYLES = {"running": "cyan", "stopped": "dim", "diverged": "red", "failed": "red", "interrupted": "yellow"}


class LiveTable:
    def __init__(self, title: str, planned: int, budget: float | None) -> None:
        self._title = title
        self._planned = planned
        self._budget = budget
        self._trials: dict[int, Trial] = {}
        self._done_before = 0.0  # trials' worth of work by earlier commands
        self._started = time.monotonic()
        self._working_since: float | None = None  # the workers start only once, so that time foretells nothing
        self._live = Live(get_renderable=self.render, console=err, refresh_per_second=1, redirect_stdout=False)

    def __enter__(self) -> Self:
        if err.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._live.is_started:
            self._live.stop()

    def recall(self, trial: Trial) -> None:
        self._trials[trial.id] = trial
        self._done_before += _share_done(trial)

    def advance(self, trial: Trial, share: float) -> None:
        self._working_since = self._working_since or time.monotonic()
        trial.progress = share

    def show(self, trial: Trial) -> None:
        self._trials[trial.id] = trial
        if trial.error:
            warn(f"trial {trial.id} {trial.status}: {trial.error}")
        elif not err.is_terminal:
            err.print(f"trial {trial.id} {_event(trial)} ({self._times()})", soft_wrap=True)

    def render(self) -> Table:
        trials = list(self._trials.values())
        ended = sum(trial.status != "running" for trial in trials)
        caption = f"{ended} of {self._planned} trials ended, {self._times()}"
        table = Table(title=self._title, caption=caption, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        for header in ("trial", "status", "epoch", "steps", "val AUC"):
            table.add_column(header, no_wrap=True)
        table.add_column("settings")
        # In a long search, the running trials and the best of the rest.
        shown = sorted(trials, key=lambda trial: (trial.status != "running", -(trial.val_auc or 0)))[:MOST_ROWS]
        for trial in sorted(shown, key=lambda trial: trial.id):
            table.add_row(
                str(trial.id),
                trial.status,
                f"{len(trial.history)}/{trial.planned_epochs}",
                f"{trial.progress:.0%}",
                "" if trial.val_auc is None else f"{trial.val_auc:.1f}",
                format_params(trial.params),
                style=STYLES.get(trial.status),
            )
        return table

    def _times(self) -> str:
        elapsed = time.monotonic() - self._started
        done = sum(map(_share_done, list(self._trials.values())))
        if not self._done_before < done < self._planned:
            return f"{_clock(elapsed)} gone"
        left = (
            (time.monotonic() - (self._working_since or self._started))
            * (self._planned - done)
            / (done - self._done_before)
        )
        if self._budget:
            left = min(left, max(self._budget - elapsed, 0))
        return f"{_clock(elapsed)} gone, about {_clock(left)} left"


def format_params(params: dict[str, Value]) -> str:
    shown = {name: f"{value:.3g}" if isinstance(value, float) else value for name, value in params.items()}
    return " ".join(f"{name.removeprefix('model.')}={value}" for name, value in shown.items())


def _share_done(trial: Trial) -> float:
    return trial.progress if trial.status in ("running", "interrupted") else 1


def _event(trial: Trial) -> str:
    if trial.status != "running":
        return trial.status
    if not trial.history:
        return f"started {format_params(trial.params)}".strip()
    epoch = trial.history[-1]
    loss = f"loss {epoch['losses']['loss']:.3f}, " if "loss" in epoch["losses"] else ""
    figures = f"{loss}val auc_exact {epoch['val']['auc_exact']:.1f}"
    return f"epoch {epoch['number']}/{trial.planned_epochs}: {figures}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
