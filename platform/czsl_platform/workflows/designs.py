"""Which trials a run has. A sweep's are proposed as it goes; a study has rows of settings, with seeds or folds."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from czsl_models.core.papers import Study
from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice, SearchSpace
from czsl_models.errors import InputError
from czsl_models.registry import find_study
from czsl_platform.runs.config import (
    AblationConfig,
    ComparisonConfig,
    FoldsConfig,
    RunConfig,
    StudyConfig,
    SweepConfig,
)
from czsl_platform.runs.folder import STUDY_FILE, SWEEP_FILE
from czsl_platform.runs.records import Params
from czsl_platform.search.proposer import Limits
from czsl_platform.search.space import corner_settings, parse_domain


@dataclass(frozen=True)
class SweepDesign:
    name: str
    space: SearchSpace
    limits: Limits
    sampler: str = "tpe"
    top: int = 1

    file = SWEEP_FILE

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        """A training is a sweep of one trial, with nothing to search."""
        if not isinstance(config, SweepConfig):
            return cls(config.model.name, {}, Limits(trials=1))
        space = dict(parse_domain(text, config.settings, "--search") for text in config.search)
        grace = config.grace_epochs or max(config.epochs // 5, 1)
        limits = Limits(config.trials, config.concurrent_trials, config.scheduler, grace, config.time_budget)
        return cls(config.model.name, space, limits, config.sampler, config.top)

    @property
    def varied(self) -> set[str]:
        return set(self.space)

    def record(self) -> dict[str, Any]:
        """What a resume must match."""
        search = sorted(f"{name}={domain}" for name, domain in self.space.items())
        rules = {"sampler": self.sampler, "scheduler": self.limits.scheduler} if self.limits.grace_epochs else {}
        return {"search": search, "grace_epochs": self.limits.grace_epochs, **rules}

    def trial_name(self, trial: int) -> str:
        return f"trial-{trial}"

    def variants(self, settings: Settings) -> list[Settings]:
        return list(corner_settings(settings, self.space))


@dataclass(frozen=True)
class StudyDesign:
    name: str
    rows: dict[str, Params]  # by label
    seeds: range
    at_once: int | None = None
    folds: int | None = None

    file = STUDY_FILE

    @classmethod
    def of(cls, name: str, config: StudyConfig) -> Self:
        """A reproduction has a row for each recipe."""
        rows: dict[str, Params] = {config.model.name: {}}
        if isinstance(config, AblationConfig):
            rows = cross(find_study(name), config.vary, config.settings)
        elif isinstance(config, ComparisonConfig):
            rows = {model: {"model.name": model, **own} for model, own in config.models.items()}
        folds = config.folds if isinstance(config, FoldsConfig) else None
        return cls(name, rows, range(config.seed, config.seed + config.seeds), config.concurrent_trials, folds)

    @property
    def limits(self) -> Limits:
        return Limits(len(self.rows) * len(self.seeds) * (self.folds or 1), self.at_once)

    @property
    def varied(self) -> set[str]:
        return {"seed"}.union(*self.rows.values())

    def trials(self) -> dict[int, Params]:
        """Numbered by seed, then fold, then row, so that further seeds leave the earlier numbers as they are."""
        order = product(self.seeds, range(self.folds or 1), self.rows.values())
        return {number: row | {"seed": seed} for number, (seed, _, row) in enumerate(order)}

    def record(self) -> dict[str, Any]:
        """What a resume must match."""
        rows = [{"label": label, "params": params} for label, params in self.rows.items()]
        return {"study": self.name, "rows": rows, "seeds": len(self.seeds), "folds": self.folds}

    def label_of(self, trial: int) -> str:
        return list(self.rows)[trial % len(self.rows)]

    def fold_of(self, trial: int) -> int:
        return trial // len(self.rows) % (self.folds or 1)

    def trial_name(self, trial: int) -> str:
        fold = f", fold {self.fold_of(trial)}" if self.folds else ""
        return f"{self.label_of(trial)}{fold}, seed {self.seeds[trial // len(self.rows) // (self.folds or 1)]}"

    def variants(self, settings: Settings) -> list[Settings]:
        variants = []
        for number, params in self.trials().items():
            try:
                variants.append(settings.replace(params))
            except InputError as error:
                raise InputError(f"the row {self.label_of(number)!r} cannot be trained. {error}") from None
        return variants


Design = SweepDesign | StudyDesign


def cross(study: Study, texts: Iterable[str], settings: Settings) -> dict[str, Params]:
    """The study's rows, each with every combination of the values that `--vary` gives."""
    rows = {label: dict(changes) for label, changes in study.rows.items()}
    for text in texts:
        name, domain = parse_domain(text, settings, "--vary")
        if not isinstance(domain, Choice):
            raise InputError(f"--vary {text} must list its values, as in KEY=A,B,C")
        if name == "seed" or any(name in row for row in rows.values()):
            raise InputError(f"--vary {text}: the study already varies {name}")
        short = name.removeprefix("model.")
        rows = {
            f"{label}, {short} = {value}": row | {name: value} for label, row in rows.items() for value in domain.values
        }
    return rows
