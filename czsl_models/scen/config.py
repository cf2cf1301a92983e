"""SCEN's settings. The fields' defaults are the paper's, and are what a stored config means by leaving one out."""

from typing import ClassVar

from pydantic import Field

from czsl_models.core.model_config import ModelConfig
from czsl_models.core.space import Choice, Range, SearchSpace, Value


class ScenConfig(ModelConfig):
    """SCEN: contrastive state and object encoders on frozen features."""

    name: ClassVar[str] = "scen"
    network: ClassVar[str] = "czsl_models.scen.network:Scen"
    defaults: ClassVar[dict[str, Value]] = {
        "epochs": 60,
        "train.learning_rate": 4e-4,
        "train.batch_size": 128,
        "train.least_steps": 4,
        "model.whitening": True,
        "model.feature_dropout": 0.8,
    }

    code_width: int = Field(default=300, ge=1, le=16384)
    """The length of a state's or an object's code."""
    hidden_width: int = Field(default=512, ge=1, le=16384)
    """The hidden width of the encoders, the generator and the discriminator."""
    whitening: bool = False
    """Centre the features, and whiten them by their covariance within the train pairs."""
    feature_dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout on the features that enter the encoders."""
    negatives: int = Field(default=10, ge=1, le=1024)
    """K, the irrelevant pictures that each anchor is contrasted with."""
    state_temperature: float = Field(default=0.1, gt=0)
    """The temperature of the contrastive loss on states."""
    object_temperature: float = Field(default=0.1, gt=0)
    """The temperature of the contrastive loss on objects."""
    contrastive_weight: float = Field(default=0.1, gt=0)
    """Alpha, the weight of the contrastive losses and of the classifiers' loss."""
    transition_weight: float = Field(default=0.1, ge=0)
    """Beta, the weight of the State Transition Module's losses."""
    contrastive: bool = True
    """Ablation: the two contrastive losses."""
    transition: bool = True
    """Ablation: the State Transition Module."""

    def default_backbone(self, demo: bool) -> str:
        return "resnet18.a1_in1k"

    def search_space(self) -> SearchSpace:
        """Alpha is not searched, since under Adam only the ratio of beta to alpha matters much."""
        space: SearchSpace = {"train.learning_rate": Range(1e-4, 2e-3, log=True)}
        if self.transition:
            space["model.transition_weight"] = Range(0.001, 1.0, log=True)
        if self.contrastive:
            space["model.negatives"] = Choice(5, 10, 20, 40)
            space["model.state_temperature"] = Range(0.03, 1.0, log=True)
            space["model.object_temperature"] = Range(0.03, 1.0, log=True)
        return space
