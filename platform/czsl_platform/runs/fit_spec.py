"""The settings that a fit obeys."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from czsl_models.core.settings import RESOURCE_SETTINGS, Settings
from czsl_models.data.config import NamedTableConfig, TableConfig
from czsl_platform.runs.config import ModelsConfig
from czsl_platform.runs.records import Fingerprints, Params, StoredSpec

REMEMBERED_OPTIONS = (
    *("path_column", "group_column", "label", "state_column", "object_column", "pair_column", "folder_order"),
    *("separator", "unlabelled"),
)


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
    """Those that a model remembers, for reading a later table."""
    return config.model_dump(mode="json", include=set(REMEMBERED_OPTIONS), exclude_defaults=True)
