"""What the models that match pictures with prompts have in common: two towers, and one space for their features."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.load import NoTextTowerError, load_backbone
from czsl_models.backbones.towers import Backbone
from czsl_models.core.encoding import FEATURES, Output
from czsl_models.core.inputs import Extractor, as_tensor, positions_among
from czsl_models.core.model import Embedded, Model, Primitives, encoder_of, with_more_names
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Split, Vocabulary, prompt_text
from czsl_models.errors import InputError
from czsl_models.prompts.encoder import Prompt, PromptEncoder
from czsl_models.prompts.fixed import PREFIX, encode_texts

RIDGE_PENALTY = 0.1


class SharedSpace(nn.Module):
    """Turns the features of towers that already agree, such as CLIP's, into float32 unit vectors."""

    def centre(self, features: Tensor) -> Tensor:
        """Move the image tower's `features` [..., width] into the shared space, and leave them unnormalised."""
        return features.float()

    def image(self, features: Tensor) -> Tensor:
        """Turn the image tower's `features` [..., width] into unit vectors in the shared space."""
        return F.normalize(self.centre(features), dim=-1)

    def text(self, features: Tensor) -> Tensor:
        """Turn the text tower's `features` [..., width] into unit vectors in the shared space."""
        return F.normalize(features.float(), dim=-1)


class RidgeAlignment(SharedSpace):
    """Centres image features, and maps text features onto them by a frozen ridge regression."""

    def __init__(self, image_width: int, text_width: int) -> None:
        super().__init__()
        self.image_mean = nn.Buffer(torch.zeros(image_width))
        self.text_mean = nn.Buffer(torch.zeros(text_width))
        self.text_map = nn.Buffer(torch.zeros(text_width, image_width))

    def centre(self, features: Tensor) -> Tensor:
        return features - self.image_mean

    def text(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().text((features - self.text_mean) @ self.text_map)

    @torch.no_grad()
    def fit(self, images: Tensor, labels: Tensor, texts: Tensor) -> None:
        """Regress each pair's mean unit image feature on its text. `labels` [pictures] index `texts` [pairs, width]."""
        self.image_mean.copy_(images.mean(0))
        pictured, labels, counts = labels.unique(return_inverse=True, return_counts=True)
        sums = images.new_zeros(len(pictured), images.shape[1]).index_add(0, labels, self.image(images))
        targets = (sums / counts[:, None]).double()

        texts = texts[pictured].double()
        mean = texts.mean(0)
        scale = texts.std(0).nan_to_num().clamp(min=1e-6) * math.sqrt(texts.shape[1])
        inputs = (texts - mean) / scale
        penalty = RIDGE_PENALTY * torch.eye(texts.shape[1], device=texts.device)
        weights = torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ targets)
        self.text_mean.copy_(mean)
        self.text_map.copy_(weights / scale[:, None])


def load_prompted_backbone(settings: Settings, device: torch.device) -> Backbone:
    """The backbone that the settings name, which must have a text tower."""
    try:
        return load_backbone(settings.backbone, settings.pictures.size, device)
    except NoTextTowerError:
        raise InputError(
            f"{settings.model.name} needs a text tower, and {settings.backbone} has none. It serves stack, gda, probe "
            "and scen. Use a backbone that has one, such as --backbone ViT-B/32 or --backbone dinov2-gpt2."
        ) from None


class PromptedModel(Model[Embedded]):
    """The base of a model that matches pictures with prompts. It loads both towers, and lets the model take new words.

    Args:
        settings: The trial's settings. Their `backbone` must have a text tower.
        vocabulary: The states, the objects and the seen pairs.
        device: Where the frozen towers are loaded.

    Attributes:
        backbone: The frozen towers.
        space: Its `image` and `text` turn the towers' features into unit vectors in one space.
    """

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        backbone = load_prompted_backbone(settings, device)
        self.backbone = backbone
        self.backbone_info = backbone.info
        self.space = SharedSpace() if backbone.aligned else RidgeAlignment(backbone.image.width, backbone.text.width)

    @abstractmethod
    def encode_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        """The text tower's features of this model's own form of prompt: [pairs, width].

        Args:
            pairs: Each is the position of a state and that of an object in the vocabulary.
        """

    def network_for_store(self) -> Extractor:
        return self.extractor or self.backbone.extractor

    def stored_outputs(self, split: Split, training: bool = False) -> list[Output]:
        outputs = super().stored_outputs(split, training)
        if training and isinstance(self.space, RidgeAlignment):
            return [*outputs, FEATURES]  # `prepare` fits the alignment to them
        return outputs

    def cache_prompts(self, pairs: Sequence[Pair]) -> None:
        self.encode_pairs(pairs)

    def encoder(self, prompts: Sequence[Prompt]) -> PromptEncoder:
        """An encoder of learned prompts. Call it with their table of tokens to get their features [prompts, width].

        Args:
            prompts: Each is a tuple of rows of that table, as `SoftPrompts.of_pairs` gives them.
        """
        return PromptEncoder(prompts, self.backbone.text, self.settings.train.prompt_memory)

    def encode_words(self, texts: Sequence[str], prefix: str = PREFIX) -> Tensor:
        """The frozen tower's features of "PREFIX TEXT": [texts, width].

        Args:
            texts: Plain words, such as "sliced apple".
            prefix: The words that go before each text.
        """
        return encode_texts(self.backbone, texts, self.settings.train.prompt_memory, prefix)

    def owners(self, pairs: Sequence[Pair]) -> Primitives:
        """Each pair's state and object: [pairs]."""
        return Primitives(*torch.tensor(pairs, device=self.device).T)

    @cached_property
    def seen_owners(self) -> Primitives:
        return self.owners(self.vocabulary.seen)

    @torch.no_grad()
    def prepare(self, train: Split) -> None:
        if isinstance(self.space, RidgeAlignment):
            images = as_tensor(encoder_of(self, self.backbone.extractor).read(train, FEATURES)).to(self.device)
            labels = positions_among(self.vocabulary.seen, train.labels).to(self.device)
            self.space.fit(images, labels, self.encode_pairs(self.vocabulary.seen))

    def name_features(self) -> Primitives:
        def encode(names: Sequence[str]) -> Tensor:
            return self.space.text(self.encode_words([prompt_text(name) for name in names]))

        return Primitives(encode(self.vocabulary.states), encode(self.vocabulary.objects))

    def with_names(self, states: Sequence[str], objects: Sequence[str]) -> Self:
        return with_more_names(self, states, objects)
