"""Classifying the state and the object separately, from frozen features: linear probes, and the base of SCEN."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.load import load_extractor
from czsl_models.core.model import Batch, Model, Primitives
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Vocabulary


class ClassifyingModel(Model[Tensor]):
    """A subclass makes the two linear classifiers, and may put encoders before them with `codes`."""

    state_classifier: nn.Linear
    object_classifier: nn.Linear

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        self.extractor = load_extractor(settings.backbone, settings.pictures.size, device)
        self.backbone_info = self.extractor.info
        self.width = self.extractor.width

    def codes(self, features: Tensor) -> Primitives:
        return Primitives(features, features)

    def classification_loss(self, codes: Primitives, states: Tensor, objects: Tensor) -> Tensor:
        """The sum of the state and object cross-entropies for each picture (SCEN eq. 7): [batch]."""
        state_loss = F.cross_entropy(self.state_classifier(codes.states), states, reduction="none")
        return state_loss + F.cross_entropy(self.object_classifier(codes.objects), objects, reduction="none")

    def embed(self, inputs: Tensor) -> Tensor:
        """The log-probabilities of the states, and then of the objects."""
        codes = self.codes(inputs)
        state_logits = self.state_classifier(codes.states)
        object_logits = self.object_classifier(codes.objects)
        return torch.cat([state_logits.log_softmax(1), object_logits.log_softmax(1)], dim=1)

    def embed_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        """Each pair's two columns in what `embed` gives: [2, pairs]."""
        offset = len(self.vocabulary.states)
        return torch.tensor([(state, offset + obj) for state, obj in pairs], device=self.device).T

    def score(self, features: Tensor, candidates: Tensor) -> Tensor:
        """`log p(state) + log p(object)` (SCEN eq. 13)."""
        return features[:, candidates[0]] + features[:, candidates[1]]

    def name_features(self) -> Primitives:
        return Primitives(self.state_classifier.weight, self.object_classifier.weight)


class Probe(ClassifyingModel):
    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        self.state_classifier = nn.Linear(self.width, len(vocabulary.states))
        self.object_classifier = nn.Linear(self.width, len(vocabulary.objects))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.classification_loss(self.codes(batch.inputs), batch.states, batch.objects).mean()}
