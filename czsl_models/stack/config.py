"""The settings of `stack`, and its ablation."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from czsl_models.core.model_config import ModelConfig
from czsl_models.core.papers import Changes, Study
from czsl_models.core.space import Range, SearchSpace, Value


class StackConfig(ModelConfig):
    """Discriminant analysis on several depths of a frozen backbone, combined with its text."""

    name: ClassVar[str] = "stack"
    network: ClassVar[str] = "czsl_models.stack.network:Stack"
    defaults: ClassVar[dict[str, Value]] = {"epochs": 1}
    takes_partial_labels: ClassVar[bool] = True

    blocks: int = Field(default=5, ge=0)
    """How many middle blocks are read, evenly spaced."""
    text: Literal["auto", "pairs", "names", "none"] = "auto"
    """Prompts for each pair, or only for each state and object. auto is pairs for a small grid, and none on a
    backbone that has no aligned text tower."""
    pair_prompts: int = Field(default=500, ge=0)
    """The most pairs that a small grid has. In `czsl fit` it is at most a quarter of the number of pictures."""
    weights: Literal["parts", "members", "equal"] = "parts"
    """Fit a weight for each member's states, objects and pairs, or one for each member, or none."""
    held_out: Annotated[int, Field(ge=1)] | None = None
    """The most pictures on which the weights are fitted. None is as many as memory allows, or 400 in `czsl fit`."""
    shrinkage: float = Field(default=0.4, gt=0, le=1)
    """How far each covariance is moved towards a multiple of the identity."""
    from_names: bool = False
    """Start from the text alone, and let the other members take over as labels come. `czsl fit --names` sets it."""

    def search_space(self) -> SearchSpace:
        return {"model.shrinkage": Range(0.05, 1.0)}

    def defaults_in_fit(self, pictures: int) -> dict[str, Value]:
        """A prompt costs nearly as much as a picture, and a fit prepares the model once for each of its folds."""
        pair_prompts = self.pair_prompts if self.from_names else min(self.pair_prompts, pictures // 4)
        return {"model.pair_prompts": pair_prompts, "model.held_out": 400}


def _row(blocks: int, text: str, weights: str) -> Changes:
    return {"model.blocks": blocks, "model.text": text, "model.weights": weights}


STUDIES = {
    "stack-members": Study(
        "stack",
        {
            "last feature": _row(0, "none", "parts"),
            "+ blocks": _row(5, "none", "parts"),
            "+ text": _row(5, "auto", "parts"),
            "one weight for each member": _row(5, "auto", "members"),
            "equal weights": _row(5, "auto", "equal"),
        },
    )
}
