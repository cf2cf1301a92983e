"""A finished run, as the report reads it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from czsl_models.data.findings import printable
from czsl_models.errors import InputError
from czsl_platform.folders.run_folder import CONFIG_FILE, RUN_FILE, SUMMARY_FILE, RunFolder
from czsl_platform.report.insights import INSIGHTS_FILE
from czsl_platform.search.trial import Trial


@dataclass(frozen=True)
class Record:
    folder: RunFolder
    name: str
    summary: dict[str, Any]
    config: dict[str, Any]
    commands: list[str]
    trials: list[Trial]
    insights: dict[str, Any]  # empty where the run has none

    @classmethod
    def read(cls, folder: RunFolder, name: str) -> "Record":
        if not folder.has(RUN_FILE):
            raise InputError(f"{folder.path} is not a run's folder: it has no {RUN_FILE}")
        if not folder.has(SUMMARY_FILE):
            raise InputError(f"the run in {folder.path} has not finished. `{folder.resume_command}` finishes it.")
        insights = folder.read(INSIGHTS_FILE) if folder.has(INSIGHTS_FILE) else {}
        summary, config, commands = (
            folder.read(SUMMARY_FILE),
            folder.read(CONFIG_FILE),
            folder.read(RUN_FILE).get("commands", []),
        )
        return cls(folder, printable(name), summary, config, commands, folder.read_trials(), insights)

    @property
    def is_study(self) -> bool:
        return "study" in self.summary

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
