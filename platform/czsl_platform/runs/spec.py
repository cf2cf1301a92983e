"""What an experiment or a fit is, once all its settings are settled, and what a resume of it must match."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from czsl_models.config import flatten
from czsl_models.core.settings import RESOURCE_SETTINGS, Settings
from czsl_models.core.space import SearchSpace
from czsl_models.data.config import NamedTableConfig, TableConfig
from czsl_models.errors import InputError
from czsl_platform.runs.config import ModelsConfig, RunConfig, Scheduler
from czsl_platform.runs.records import SEARCHES, Fingerprints, Kind, Params, StoredSpec, TrialSpec
from czsl_platform.runs.search_space import corner_settings, name_of, parse_domain

REMEMBERED_OPTIONS = (
    *("path_column", "group_column", "label", "state_column", "object_column", "pair_column", "folder_order"),
    *("separator", "unlabelled"),
)


class RunSpec(RunConfig):
    """The options of every command. An option that the run's own command lacks has a default that turns it off."""

    kind: Kind
    subject: str  # the models, study or recipes that the command named, with spaces between them
    rows: dict[str, Params]  # by label, the settings in which each row of the results differs from the run's

    seeds: int = 1
    folds: int | None = None
    vary: tuple[str, ...] = ()
    models: dict[str, Params] | None = None

    trials: int = 1
    top: int = 1
    search: tuple[str, ...] = ()
    sampler: str = "tpe"
    scheduler: Scheduler = "none"
    grace_epochs: int | None = None

    concurrent_trials: int | None = None
    time_budget: float | None = None

    @classmethod
    def restore(cls, stored: StoredSpec) -> Self:
        return cls.parse(stored.config | {"kind": stored.kind, "subject": stored.subject, "rows": stored.rows})

    def stored(self, fingerprints: Fingerprints) -> StoredSpec:
        return StoredSpec(
            kind=self.kind, subject=self.subject, config=self.record(), rows=self.rows, fingerprints=fingerprints
        )

    def record(self) -> dict[str, Any]:
        """Only the options of the run's own command, so that the command takes it as --config."""
        options = self.model_fields_set - {"kind", "subject", "rows"}
        return {key: value for key, value in super().record().items() if key in options}

    @property
    def most_at_once(self) -> int | None:
        return self.concurrent_trials

    @property
    def is_search(self) -> bool:
        return self.kind in SEARCHES

    @property
    def is_comparison(self) -> bool:
        return self.kind == "compare"

    @property
    def title(self) -> str:
        return self.kind if self.is_comparison else self.subject

    @property
    def space(self) -> SearchSpace:
        return dict(parse_domain(text, self.settings, "--search") for text in self.search)

    @property
    def grace(self) -> int:
        """The first epoch after which the scheduler may stop a trial."""
        return self.grace_epochs or max(self.epochs // 5, 1)

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def varied(self) -> set[str]:
        """The settings in which its trials may differ."""
        return set(map(name_of, self.search)) if self.is_search else {"seed"}.union(*self.rows.values())

    @property
    def tuned_later(self) -> set[str]:
        """The searched settings that the evaluation tunes again."""
        return set(map(name_of, self.search)) & self.model.inference_grid().keys()

    def grid(self) -> list[TrialSpec]:
        """Each row in each fold with each seed. The seed counts slowest, so that further seeds renumber no trial."""
        folds: Iterable[int | None] = range(self.folds) if self.folds else [None]
        return [
            TrialSpec(id=number, row=row, fold=fold, seed=seed, params=self.rows[row] | {"seed": seed})
            for number, (seed, fold, row) in enumerate(product(self.seed_range, folds, self.rows))
        ]

    def proposed(self, number: int, params: Params) -> TrialSpec:
        """A trial of a search."""
        return TrialSpec(id=number, row=self.subject, fold=None, seed=self.settings.replace(params).seed, params=params)

    def variants(self) -> list[Settings]:
        """Settings that stand for all its trials in checks: each row's, at the extremes of any search."""
        variants: list[Settings] = []
        space = self.space
        for label, params in self.rows.items():
            try:
                settings = self.settings.replace(params | {"seed": self.seed_range[-1]})
            except InputError as error:
                raise InputError(f"the row {label!r} cannot be trained. {error}") from None
            variants += corner_settings(settings, space)
        return variants

    def changes_since(self, earlier: StoredSpec, fingerprints: Fingerprints) -> dict[str, tuple[Any, Any]]:
        """The old and the new value of each input that decides the results and has changed. Seeds may be added."""
        before: dict[str, Any] = self.restore(earlier)._inputs() | earlier.fingerprints
        now = self._inputs() | fingerprints
        before["seeds"] = max(before["seeds"], self.seeds)
        return {key: (before[key], value) for key, value in now.items() if before.get(key, value) != value}

    def _inputs(self) -> dict[str, Any]:
        def for_results(values: Params) -> Params:
            return {name: value for name, value in values.items() if name not in RESOURCE_SETTINGS}

        return {
            **self.model_dump(include={"kind", "metric", "seeds", "folds", "sampler", "scheduler"}),
            **flatten(for_results(self.settings.flat()), "settings."),
            "subject": self.title,
            "rows": [(label, for_results(params)) for label, params in self.rows.items()],
            "search": sorted(f"{name}={domain}" for name, domain in self.space.items()),
            "grace_epochs": self.grace if self.search else None,
        }


class FitSpec(NamedTableConfig, ModelsConfig):
    out: Path | None = None
    """The run's folder, which must be new or empty. None is runs/fit-DATA-TIME."""
    backbone: str = "auto"
    """A name on the Hugging Face hub, a folder, open_clip's NAME/TAG or a timm model. auto is SigLIP."""
    workers: int = Field(default=1, ge=1)
    """Use Ray, with at least so many workers. The folds are shared among all that there is room for."""
    concurrent_trials: Annotated[int, Field(ge=1)] | None = None
    """On Ray, the most folds that are computed at once. None is as many as fit."""
    folds: Annotated[int, Field(ge=3)] | None = 5
    """The folds that hold out whole pairs, where other folds show too few new ones. None skips them."""
    split_seed: int = Field(default=0, ge=0)
    """The seed of the folds."""
    new_share: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of later pictures that will show a pair which the data lacks. None estimates it."""
    time_budget: Annotated[float, Field(gt=0)] | None = None
    """Seconds for the whole command. A model that does not fit in them is left out."""

    @property
    def most_at_once(self) -> int | None:
        return self.concurrent_trials

    @property
    def rows(self) -> dict[str, Params]:
        """For each model, the settings in which it differs from the others."""
        return {model: {"model.name": model, **params} for model, params in self.models.items()}

    def settings_of(self, model: str) -> Settings:
        return self.settings.replace(self.rows[model])

    def stored(self, fingerprints: Fingerprints) -> StoredSpec:
        rows = self.rows
        return StoredSpec(
            kind="fit", subject=" ".join(rows), config=self.record(), rows=rows, fingerprints=fingerprints
        )

    def changes_since(self, earlier: StoredSpec, fingerprints: Fingerprints) -> dict[str, tuple[Any, Any]]:
        """The old and the new value of each input that decides the folds' scores or the model, and has changed."""
        before: dict[str, Any] = self.parse(earlier.config)._inputs() | earlier.fingerprints
        now = self._inputs() | fingerprints
        return {key: (before[key], value) for key, value in now.items() if before.get(key, value) != value}

    def _inputs(self) -> dict[str, Any]:
        inputs = self.model_dump(include={"folds", "split_seed", "new_share"})
        for model in self.models:
            settings = self.settings_of(model).flat()
            inputs |= {f"{model}'s {name}": value for name, value in settings.items() if name not in RESOURCE_SETTINGS}
        return inputs


def table_options(config: TableConfig) -> dict[str, Any]:
    """The options that a model remembers, for reading a later table."""
    return config.model_dump(mode="json", include=set(REMEMBERED_OPTIONS), exclude_defaults=True)
