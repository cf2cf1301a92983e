"""CAMS's settings. The fields' defaults are those of its recipe for MIT-States."""

from typing import Annotated, ClassVar

from pydantic import Field

from czsl_models.core.space import Choice, Range, SearchSpace, Value
from czsl_models.layers.config import BranchesConfig


class CamsConfig(BranchesConfig):
    """CAMS: three branches on latent tokens, which read the image tower's top blocks through a gate."""

    name: ClassVar[str] = "cams"
    network: ClassVar[str] = "czsl_models.cams.network:Cams"
    defaults: ClassVar[dict[str, Value]] = {
        "epochs": 5,
        "train.learning_rate": 1e-3,
        "train.least_steps": 30,
        "model.logit_scale": 20.0,
    }

    rank: int = Field(default=128, ge=1, le=4096)
    """r, the hidden width of an adapter."""
    image_blocks: Annotated[int, Field(ge=1)] | None = 8
    """m, how many top blocks of the image tower get adapters and are read by the latents. None is all."""
    latents: int = Field(default=32, ge=1, le=1024)
    """The number of latent tokens."""
    latent_dropout: float = Field(default=0.5, ge=0, lt=1)
    """Dropout on the latents' starting values."""
    layer_dropout: float = Field(default=0.1, ge=0, lt=1)
    """Dropout in the layers that the latents go through."""
    branch_dropout: float = Field(default=0.5, ge=0, lt=1)
    """Dropout on each branch's image feature."""
    logit_scale: Annotated[float, Field(gt=0)] | None = None
    """The starting value of the learned factor between cosines and logits. None is the backbone's own."""
    primitive_weight: float = Field(default=0.5, ge=0)
    """The weight of the state and object losses."""
    global_weight: float = Field(default=0.85, ge=0, le=1)
    """Beta, the share of the tower's own feature in a pair's logit at inference. The pair branch has the rest."""

    def search_space(self) -> SearchSpace:
        return {
            "train.learning_rate": Range(3e-5, 3e-3, log=True),
            "model.rank": Choice(32, 64, 128),
            "model.image_blocks": Choice(4, 8, 12),
            "model.token_dropout": Range(0.0, 0.5),
            "model.global_weight": Range(0.0, 1.0),
        }

    def inference_grid(self) -> dict[str, tuple[Value, ...]]:
        return {"model.global_weight": tuple(step / 10 for step in range(11))}
