"""The types of the keywords. Each is the flag of the same name, which `czsl COMMAND --help` describes."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from czsl_models import Choice, Range
from czsl_models.core.space import Value

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

PathLike = str | os.PathLike[str]


class _CommonKeywords(TypedDict, total=False):
    backbone: str
    epochs: int
    seed: int
    settings: Mapping[str, Any]  # the dotted flags, such as {"model.rank": 32}
    config: PathLike | None

    path_column: str | None
    state_column: str | Sequence[str] | None  # only `fit` takes several
    object_column: str | None
    split_column: str | None
    group_column: str | None
    folder_order: Literal["state/object", "object/state"] | None
    pair_column: str | None
    pictures_in: PathLike | None
    skip_bad_pictures: bool
    skip_bad_rows: bool
    split_seed: int

    in_process: bool
    workers: int
    gpus_per_worker: Literal["auto"] | float
    cpus_per_worker: int | None
    address: str | None
    dashboard: bool
    out: PathLike | None
    storage: PathLike | None
    tracking_uri: str | None
    experiment: str
    dry_run: bool


class _ExperimentKeywords(_CommonKeywords, total=False):
    data: PathLike
    metric: str
    word_vectors: PathLike | None
    unseen_share: float
    seen_share: float


class TrainKeywords(_ExperimentKeywords, total=False):
    recipe: str | None


class _ManyTrialsKeywords(_ExperimentKeywords, total=False):
    concurrent_trials: int | None


class StudyKeywords(_ManyTrialsKeywords, total=False):
    seeds: int


class ComparisonKeywords(StudyKeywords, total=False):
    folds: int | None


class SearchKeywords(TypedDict, total=False):
    backbone: str | None
    size: int | None
    path_column: str | None
    pictures_in: PathLike | None


class PickKeywords(SearchKeywords, total=False):
    seed: int
    label: str | Sequence[str]
    state_column: str | Sequence[str] | None
    object_column: str | None
    pair_column: str | None
    group_column: str | None
    folder_order: Literal["state/object", "object/state"] | None
    separator: str | None
    empty: Literal["none", "unknown"] | None
    unlabelled: str | Sequence[str]
    ordered: Mapping[str, Sequence[str]] | str | Sequence[str]
    skip_bad_rows: bool


class FitKeywords(_CommonKeywords, total=False):
    names: PathLike | None
    label: str | Sequence[str]
    separator: str | None
    empty: Literal["none", "unknown"] | None
    unlabelled: str | Sequence[str]
    ordered: Mapping[str, Sequence[str]] | str | Sequence[str]
    concurrent_trials: int | None
    folds: int | None
    time_budget: float | None
    new_share: float | None


class AblationKeywords(ComparisonKeywords, TrainKeywords, total=False):
    vary: Mapping[str, Choice | Sequence[Value]] | Sequence[str]


class SweepKeywords(_ManyTrialsKeywords, TrainKeywords, total=False):
    trials: int
    top: int
    search: Mapping[str, Choice | Range | Sequence[Value]] | Sequence[str]
    sampler: "Literal['tpe', 'random', 'grid'] | BaseSampler"
    scheduler: Literal["asha", "median", "none"]
    grace_epochs: int | None
    time_budget: float | None


class ResumeKeywords(SweepKeywords, AblationKeywords, FitKeywords, total=False):
    pass
