"""The trials while they run, as a live table in a terminal."""

from typing import Self

from rich import box
from rich.live import Live
from rich.table import Table

from czsl_platform.cli.output import err
from czsl_platform.runs.trial import best_first, format_params
from czsl_platform.search.progress import TrialProgress

MOST_ROWS = 12
STYLES = {"running": "cyan", "stopped": "dim", "diverged": "red", "failed": "red", "interrupted": "yellow"}


class LiveTable(TrialProgress):
    """It logs lines instead if there is no terminal, or with `--in-process`, where a debugger may need the terminal."""

    _live: Live | None = None

    def __enter__(self) -> Self:
        if err.is_terminal and not self.spec.in_process:
            live = Live(get_renderable=self.render, console=err, refresh_per_second=1, redirect_stdout=False)
            self._live = self.enter_context(live)
        return super().__enter__()

    def show_event(self, line: str) -> None:
        if not self._live:
            super().show_event(line)

    def render(self) -> Table:
        trials = list(self.trials.values())
        ended = sum(trial.status != "running" for trial in trials)
        caption = f"{ended} of {self.count} trials ended, {self.times()}"
        table = Table(title=self.title, caption=caption, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        for header in ("trial", "status", "epoch", "steps", self.metric_name):
            table.add_column(header, no_wrap=True)
        table.add_column("settings")
        # In a long search, the running trials and the best of the rest.
        shown = sorted(best_first(trials), key=lambda trial: trial.status != "running")[:MOST_ROWS]
        for trial in sorted(shown, key=lambda trial: trial.id):
            table.add_row(
                str(trial.id),
                trial.status,
                f"{len(trial.history)}/{trial.planned_epochs}",
                f"{trial.progress:.0%}",
                "" if trial.score is None else f"{trial.score:.1f}",
                format_params(trial.params),
                style=STYLES.get(trial.status),
            )
        return table
