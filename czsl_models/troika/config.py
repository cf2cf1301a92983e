"""Troika's settings. The model's own defaults are those of its recipe for MIT-States."""

from typing import ClassVar, Literal

from pydantic import Field

from czsl_models.core.space import Choice, Range, SearchSpace, Value
from czsl_models.layers.config import BranchesConfig

SCORE_FORMS = ("logit", "probability")


class TroikaConfig(BranchesConfig):
    """Troika: three branches, whose prompts are adjusted to each picture by attending to its patches."""

    name: ClassVar[str] = "troika"
    network: ClassVar[str] = "czsl_models.troika.network:Troika"
    defaults: ClassVar[dict[str, Value]] = {"epochs": 5, "train.learning_rate": 1e-3, "train.least_steps": 30}

    traction_layers: int = Field(default=3, ge=1, le=32)
    """N, the layers in which prompts attend to the picture."""
    traction_dropout: float = Field(default=0.1, ge=0, lt=1)
    """Dropout in those layers."""
    branch_dropout: float = Field(default=0.5, ge=0, lt=1)
    """Dropout on a picture's state feature and object feature."""
    primitive_weight: float = Field(default=1.0, ge=0)
    """The weight of the state and object losses."""
    score_form: Literal["logit", "probability"] = "logit"
    """Whether p(state) p(object) is added to a pair's logit, as in the authors' code, or to its probability."""

    def search_space(self) -> SearchSpace:
        return {
            "train.learning_rate": Range(3e-5, 3e-3, log=True),
            "model.traction_layers": Choice(1, 2, 3),
            "model.token_dropout": Range(0.0, 0.5),
            "model.primitive_weight": Range(0.1, 2.0, log=True),
            "model.score_form": Choice(*SCORE_FORMS),
        }

    def inference_grid(self) -> dict[str, tuple[Value, ...]]:
        return {"model.score_form": SCORE_FORMS}
