"""The protocol between a model and everything that trains, scores or saves it.

Axes throughout: batch, pairs, states, objects, experts, tokens, and width for a feature's length.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from czsl_models.data.dataset import Pair, Split, Vocabulary
from czsl_models.data.images import Resize
from czsl_models.settings import Settings

Embedded = TypeVar("Embedded")


@dataclass(frozen=True)
class Batch:
    pictures: Tensor  # uint8 [batch, 3, size, size]
    states: Tensor  # [batch]
    objects: Tensor  # [batch]
    pairs: Tensor  # [batch], positions among the vocabulary's seen pairs


@dataclass(frozen=True)
class BackboneInfo:
    """What a saved model must remember of the frozen network that it leaves out."""

    fingerprint: str  # of the pretrained weights
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    note: str = ""  # a caution that goes wherever results are shown


class Model(nn.Module, ABC, Generic[Embedded]):
    """Its `state_dict` holds what training changes and what `prepare` fits, and never the backbone."""

    backbone_info: BackboneInfo

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = vocabulary
        self.device = device

    @property
    def resize(self) -> Resize:
        return Resize(self.backbone_info.size, self.settings.pictures.crop)

    def prepare(self, train: Split) -> None:
        """Fit whatever must be fitted before the first step. A loaded model is not prepared again."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The objective under the key "loss", beside any parts worth plotting. Each is a mean over the batch."""

    @abstractmethod
    def embed_pictures(self, pictures: Tensor) -> Tensor:
        """uint8 [batch, 3, size, size] to features [batch, width]."""

    @abstractmethod
    def embed_pairs(self, pairs: Sequence[Pair]) -> Embedded:
        """All that `score` needs to know of the candidates, worked out once."""

    @abstractmethod
    def score(self, features: Tensor, candidates: Embedded) -> Tensor:
        """The log of the model's probability for each candidate: float32 [batch, pairs]."""


def build_model(settings: Settings, vocabulary: Vocabulary, device: torch.device) -> Model[Any]:
    """A new model in evaluation mode, whose starting weights depend on the seed alone."""
    torch.manual_seed(settings.seed)
    return settings.model.network_class()(settings, vocabulary, device).to(device).eval()


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
