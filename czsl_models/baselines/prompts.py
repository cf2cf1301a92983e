"""The baselines that match frozen image features with prompts: zero-shot, and CSP (Nayak et al., ICLR 2023)."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.backbones.towers import Towers
from czsl_models.baselines.config import CspConfig, ZeroShotConfig
from czsl_models.core.model import Batch
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.fixed import pair_texts
from czsl_models.prompts.learned import SoftPrompts, check_prefix
from czsl_models.prompts.model import PromptedModel


class _FrozenImages(PromptedModel[Tensor]):
    embeds_under_autocast = True

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        self.extractor = self.backbone.extractor

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        texts = self.space.text(self._encode_seen())
        with torch.autocast(self.device.type, enabled=False):
            return {"loss": F.nll_loss(self.score(self.embed(batch.inputs), texts), batch.pairs)}

    def embed(self, inputs: Tensor) -> Tensor:
        return self.space.image(inputs)

    def embed_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        return self.space.text(self.encode_pairs(pairs))

    def score(self, features: Tensor, candidates: Tensor) -> Tensor:
        return (self.backbone.logit_scale * features @ candidates.T).log_softmax(1)

    def _encode_seen(self) -> Tensor:
        return self.encode_pairs(self.vocabulary.seen)


class ZeroShot(_FrozenImages):
    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        self._prefix = cast(ZeroShotConfig, settings.model).prefix
        if isinstance(self.backbone.network, Towers):  # any other network's tokenizer is hidden within it
            check_prefix(self.backbone, self._prefix)

    def encode_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        return self.encode_words(pair_texts(self.vocabulary, pairs), self._prefix)


class Csp(_FrozenImages):
    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        config = cast(CspConfig, settings.model)
        self.prompts = SoftPrompts(self.backbone, vocabulary, config.prefix, config.token_dropout)
        self.prompts.prefix.requires_grad_(False)

    def encode_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        return self.encoder(self.prompts.of_pairs(pairs))(self.prompts.table())

    def _encode_seen(self) -> Tensor:
        return self._seen_prompts(self.prompts.table())

    @cached_property
    def _seen_prompts(self) -> PromptEncoder:
        return self.encoder(self.prompts.of_pairs(self.vocabulary.seen))
