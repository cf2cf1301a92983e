"""The baselines' settings."""

from typing import Annotated, ClassVar

from pydantic import Field

from czsl_models.core.model_config import ModelConfig
from czsl_models.core.space import Range, SearchSpace, Value


class GdaConfig(ModelConfig):
    """Gaussian discriminant analysis on frozen features. It is fitted in closed form."""

    name: ClassVar[str] = "gda"
    network: ClassVar[str] = "czsl_models.baselines.gda:Gda"
    defaults: ClassVar[dict[str, Value]] = {"epochs": 1}
    takes_partial_labels: ClassVar[bool] = True

    shrinkage: Annotated[float, Field(gt=0, le=1)] | None = None
    """How far the covariance is moved towards a multiple of the identity. None lets validation choose."""
    zero_shot_weight: Annotated[float, Field(ge=0)] | None = None
    """The weight of the zero-shot logit, on a backbone whose towers are aligned. None lets validation choose."""

    def inference_grid(self) -> dict[str, tuple[Value, ...]]:
        return {"model.shrinkage": (0.1, 0.3, 0.5, 0.9), "model.zero_shot_weight": (0.0, 1.0, 3.0, 10.0)}

    def defaults_in_fit(self, pictures: int) -> dict[str, Value]:
        """A prompt for every pair can take far longer than the pictures do."""
        return {"model.zero_shot_weight": 0.0}


class ZeroShotConfig(ModelConfig):
    """The frozen backbone on the text "PREFIX STATE OBJECT". Nothing is trained."""

    name: ClassVar[str] = "zero-shot"
    network: ClassVar[str] = "czsl_models.baselines.prompts:ZeroShot"
    defaults: ClassVar[dict[str, Value]] = {"epochs": 1}

    prefix: str = "a photo of"
    """The words before the names."""


class CspConfig(ModelConfig):
    """CSP: learned state and object tokens under a frozen prefix."""

    name: ClassVar[str] = "csp"
    network: ClassVar[str] = "czsl_models.baselines.prompts:Csp"
    defaults: ClassVar[dict[str, Value]] = {
        "epochs": 10,
        "train.learning_rate": 3e-3,
        "train.batch_size": 64,
        "train.least_steps": 20,
        "model.token_dropout": 0.3,
    }

    prefix: str = "a photo of"
    """The words before the learned tokens."""
    token_dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout on the learned tokens."""

    def search_space(self) -> SearchSpace:
        return {"train.learning_rate": Range(1e-4, 1e-2, log=True), "model.token_dropout": Range(0.0, 0.5)}


class ProbeConfig(ModelConfig):
    """Linear state and object classifiers on frozen features."""

    name: ClassVar[str] = "probe"
    network: ClassVar[str] = "czsl_models.baselines.probe:Probe"
    defaults: ClassVar[dict[str, Value]] = {
        "epochs": 60,
        "train.learning_rate": 1e-2,
        "train.batch_size": 128,
        "train.least_steps": 5,
    }

    def search_space(self) -> SearchSpace:
        return {"train.learning_rate": Range(1e-4, 1e-1, log=True), "train.weight_decay": Range(1e-6, 1e-1, log=True)}
