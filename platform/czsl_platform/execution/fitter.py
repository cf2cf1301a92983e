"""A fit's tasks. Their results are files, so that they can run in an actor on any node."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from czsl_models.core.model import Model
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Origin
from czsl_models.data.label_table import LabelTable
from czsl_models.io.files import Files
from czsl_models.saved.tagging_results import Rules, Shots
from czsl_models.tagging.folds import FoldRows, score_fold
from czsl_models.tagging.shipping import ship
from czsl_models.tagging.shots import find_shots, with_shots_grouped
from czsl_models.tagging.training import first_pairs
from czsl_platform.execution.pool import PoolWorker, model_as_files


@dataclass(frozen=True)
class FitWork:
    table: LabelTable
    variants: list[Settings]

    def with_origin(self, origin: Origin | None) -> Self:
        return replace(self, table=replace(self.table, pictures=replace(self.table.pictures, origin=origin)))


class Fitter(PoolWorker):
    _work: FitWork

    @torch.no_grad()
    def cache_prompts(self, settings: Settings) -> None:
        """Encode the prompts of every pair, if the model would, so that no fold has to."""
        model = self._untrained(settings)
        model.cache_prompts(model.vocabulary.grid())

    def find_shots(self, settings: Settings) -> Shots:
        return find_shots(self._untrained(settings), self._work.table)

    def score_fold(self, variants: list[Settings], shots: Shots, number: int, rows: FoldRows) -> tuple[int, bytes]:
        """Returns the fold's number with its file, since folds end in any order."""
        self._untrained(variants[0])
        return number, score_fold(variants, with_shots_grouped(self._work.table, shots), rows, self._device).as_file()

    def ship(self, settings: Settings, shots: Shots, rules: Rules) -> Files:
        self._untrained(settings)
        return model_as_files(ship(settings, with_shots_grouped(self._work.table, shots), rules, self._device))

    def _untrained(self, settings: Settings) -> Model[Any]:
        """While the worker holds it, further models need not load its backbone."""
        return self.build(settings, first_pairs(self._work.table)[1])
