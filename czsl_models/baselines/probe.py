"""Linear probes."""

import torch
from torch import Tensor, nn

from czsl_models.backbones.classifying import ClassifyingModel
from czsl_models.core.model import Batch
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary


class Probe(ClassifyingModel):
    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        self.state_classifier = nn.Linear(self.width, len(vocabulary.states))
        self.object_classifier = nn.Linear(self.width, len(vocabulary.objects))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.classification_loss(self.codes(batch.inputs), batch.states, batch.objects).mean()}
