"""A finished run, as the report reads it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from czsl_models.core.results import Bin
from czsl_models.data.findings import printable
from czsl_platform.report.insights import INSIGHTS_FILE
from czsl_platform.runs.estimates import Jackknives, jackknife_file
from czsl_platform.runs.folder import CONFIG_FILE, RunFolder
from czsl_platform.runs.records import StudySummary, SweepSummary
from czsl_platform.runs.trial import Trial


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    name: str
    commands: list[str]
    summary: SweepSummary | StudySummary
    config: dict[str, Any]
    trials: list[Trial]
    insights: dict[str, Any]  # empty where the run has none

    @classmethod
    def read(cls, folder: RunFolder, name: str) -> Self:
        commands, summary = folder.info().commands, folder.summary()
        insights = folder.read(INSIGHTS_FILE) if folder.has(INSIGHTS_FILE) else {}
        return cls(folder, printable(name), commands, summary, folder.read(CONFIG_FILE), folder.read_trials(), insights)

    @property
    def is_study(self) -> bool:
        return isinstance(self.summary, StudySummary)

    @property
    def reliability(self) -> list[Bin]:
        """Of a sweep's winner or a fit's model; empty where the run has none."""
        if isinstance(self.summary, StudySummary):
            return self.summary.fit.reliability if self.summary.fit else []
        name = jackknife_file(self.summary.best.trial)
        return self.folder.read_record(name, Jackknives).reliability.get("all", []) if self.folder.has(name) else []

    @property
    def states(self) -> list[str]:
        return list(self.insights["vocabulary"]["states"])

    @property
    def objects(self) -> list[str]:
        return list(self.insights["vocabulary"]["objects"])

    def pair_name(self, pair: list[int]) -> str:
        return f"{self.states[pair[0]]} · {self.objects[pair[1]]}"

    def is_seen(self, pair: list[int]) -> bool:
        return tuple(pair) in self._seen

    @cached_property
    def _seen(self) -> set[tuple[int, ...]]:
        return set(map(tuple, self.insights["vocabulary"]["seen"]))
