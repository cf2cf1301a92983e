"""DFSP's settings. The model's own defaults are those of its recipes."""

from typing import ClassVar

from pydantic import Field

from czsl_models.core.model_config import CLIP, ModelConfig
from czsl_models.core.space import Range, SearchSpace, Value


class DfspConfig(ModelConfig):
    """DFSP: frozen towers, with the prompts split into states and objects and fused into the picture's tokens."""

    name: ClassVar[str] = "dfsp"
    network: ClassVar[str] = "czsl_models.dfsp.network:Dfsp"
    defaults: ClassVar[dict[str, Value]] = {"epochs": 10, "train.learning_rate": 1e-3, "train.least_steps": 15}

    prefix: str = "a photo of"
    """The words that the learned prefix starts from."""
    token_dropout: float = Field(default=0.3, ge=0, lt=1)
    """Dropout on the learned tokens of the states and objects."""
    fusion_dropout: float = Field(default=0.3, ge=0, lt=1)
    """Dropout on the decomposed prompts, and in the two self-attention layers."""
    fused_share: float = Field(default=0.2, gt=0, le=1)
    """The share of the fusion's output in a picture's and a prompt's feature. The towers' own have the rest."""
    plain_weight: float = Field(default=0.1, ge=0)
    """The weight of the pair loss on the towers' own features."""
    primitive_weight: float = Field(default=0.01, ge=0)
    """The weight of the state and object losses."""

    def default_backbone(self, demo: bool) -> str:
        return CLIP

    def search_space(self) -> SearchSpace:
        return {
            "train.learning_rate": Range(3e-5, 3e-3, log=True),
            "model.token_dropout": Range(0.0, 0.5),
            "model.fused_share": Range(0.1, 1.0),
            "model.plain_weight": Range(0.01, 1.0, log=True),
        }
