"""DFSP's network."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.backbones.blocks import run_frozen
from czsl_models.backbones.towers import block_width
from czsl_models.core.model import Batch, Primitives
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.dfsp.config import DfspConfig
from czsl_models.dfsp.fusion import ImageFusion, Memory, primitive_loss, sums_by_name
from czsl_models.errors import InputError
from czsl_models.layers.attention import Attention, TransformerLayer
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.learned import SoftPrompts, check_prefix
from czsl_models.prompts.model import PromptedModel

END_TOKEN = slice(-2, -1)  # one token of padding follows it
PAIRS_AT_ONCE = 4096


class DfspCandidates(NamedTuple):
    texts: Tensor  # [pairs, width], unit vectors
    memory: Tensor  # [image tokens, block width]


class Dfsp(PromptedModel[DfspCandidates]):
    embeds_under_autocast = True
    pictures_at_once = 64

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        config = self.config
        image, text = self.backbone.image, self.backbone.text
        if image.query is not None or text.padding is not None:
            raise InputError(
                f"dfsp fuses short prompts into a class token, and {settings.backbone} has neither. "
                "Use a CLIP, such as --backbone ViT-B/32, or --backbone dinov2-gpt2."
            )
        check_prefix(self.backbone, config.prefix, padding=1)
        self.prompts = SoftPrompts(self.backbone, vocabulary, config.prefix, config.token_dropout)
        lower_blocks = self.backbone.lower_blocks(len(image.blocks) - 1)
        self.lower_blocks = lower_blocks if lower_blocks.depth else None
        self.positions = len(self.prompts.of_pairs([(0, 0)])[0]) + 1  # a prompt's tokens, and one of padding
        prompt_tokens = self.positions * (len(vocabulary.states) + len(vocabulary.objects))
        self.memory = Memory(prompt_tokens, block_width(text), *lower_blocks.shape, config.fusion_dropout)
        self.image_fusion = ImageFusion(block_width(image), config.fusion_dropout)
        self.text_fusion = TransformerLayer(Attention(block_width(text)), config.fusion_dropout)

    @property
    def config(self) -> DfspConfig:
        return cast(DfspConfig, self.settings.model)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        config = self.config
        names = self.vocabulary
        owners = self.seen_owners
        tokens = self.embed(batch.inputs)
        prompts = self.prompt_tokens(self._seen_prompts)
        memory = self._memory(sums_by_name(prompts, owners, names), owners)
        plain_images, images = self._image_features(tokens, memory)
        plain_texts, texts = self._text_features(prompts)
        with torch.autocast(self.device.type, enabled=False):
            plain = self.backbone.logit_scale * plain_images @ plain_texts.T
            parts = {
                "pair": F.cross_entropy(self.backbone.logit_scale * images @ texts.T, batch.pairs),
                "plain": F.cross_entropy(plain, batch.pairs),
                "state": primitive_loss(plain, owners.states, len(names.states), batch.states),
                "object": primitive_loss(plain, owners.objects, len(names.objects), batch.objects),
            }
        primitives = config.primitive_weight * (parts["state"] + parts["object"])
        return {"loss": parts["pair"] + config.plain_weight * parts["plain"] + primitives, **parts}

    def embed(self, inputs: Tensor) -> Tensor:
        """Every token after the last block: [batch, tokens, block width]."""
        tower = self.backbone.image
        if inputs.ndim == 4:  # pictures, and not their cached tokens
            return self.frozen_in_step(partial(tower.beneath, len(tower.blocks), inputs))
        return self.frozen_in_step(partial(run_frozen, tower.blocks[-1:], inputs))

    def pooled(self, features: Tensor) -> Tensor:
        return self.backbone.image.features(features)

    def encode_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        return self.encoder(self.prompts.of_pairs(pairs))(self.prompts.table())

    def embed_pairs(self, pairs: Sequence[Pair]) -> DfspCandidates:
        """The fusion memory is built from the candidates and all seen pairs, even if a user's list lacks some."""
        all_pairs = [*pairs, *sorted(set(self.vocabulary.seen) - set(pairs))]
        texts = []
        sums = torch.zeros((), device=self.device)
        for start in range(0, len(all_pairs), PAIRS_AT_ONCE):
            part = all_pairs[start : start + PAIRS_AT_ONCE]
            prompts = self.prompt_tokens(self._prompts_of(part))
            _, fused_texts = self._text_features(prompts)
            texts.append(fused_texts)
            sums = sums + sums_by_name(prompts, self.owners(part), self.vocabulary)
        return DfspCandidates(torch.cat(texts)[: len(pairs)], self._memory(sums, self.owners(all_pairs)))

    def score(self, features: Tensor, candidates: DfspCandidates) -> Tensor:
        _, images = self._image_features(features, candidates.memory)
        return (self.backbone.logit_scale * images @ candidates.texts.T).log_softmax(1)

    def with_names(self, states: Sequence[str], objects: Sequence[str]) -> Self:
        raise InputError(
            f"dfsp cannot take new words, such as {[*states, *objects][0]!r}: its fusion has weights for each name "
            "that it was trained on. eva, troika, cams and csp can."
        )

    def prompt_tokens(self, prompts: PromptEncoder) -> Tensor:
        """Every token after the last block: [pairs, positions, block width]."""
        table = torch.cat([self.prompts.table(), self.backbone.text.words[:1]])  # CLIP pads with its first word piece
        return torch.unflatten(prompts(table).float(), 0, (-1, self.positions))

    @cached_property
    def _seen_prompts(self) -> PromptEncoder:
        return self._prompts_of(self.vocabulary.seen)

    def _prompts_of(self, pairs: Sequence[Pair]) -> PromptEncoder:
        """Encode every prefix of each prompt: in a causal tower, that gives the output at every position."""
        padded = ((*prompt, self.prompts.rows) for prompt in self.prompts.of_pairs(pairs))
        beginnings = [prompt[: length + 1] for prompt in padded for length in range(self.positions)]
        return PromptEncoder(beginnings, self.backbone.text.without_head(), self.settings.train.prompt_memory)

    def _memory(self, sums: Tensor, owners: Primitives) -> Tensor:
        counts = sums_by_name(torch.ones_like(owners.states), owners, self.vocabulary)
        return self.memory.forward(sums / counts.clamp(min=1)[:, None, None]).float()

    def _image_features(self, tokens: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The tower's image features, without and with the fusion. Both are unit vectors, [batch, width]."""
        tower = self.backbone.image
        plain = tower.features(tokens).float()
        fused = tower.project(self.image_fusion(tokens, memory)).float()
        return self.space.image(plain), self.space.image(plain.lerp(fused, self.config.fused_share))

    def _text_features(self, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """The tower's text features, without and with the fusion. Both are unit vectors, [pairs, width]."""
        plain_ends = prompts[:, END_TOKEN]
        fused_ends = self.text_fusion(prompts, END_TOKEN)
        plain = self.backbone.text.head(plain_ends[:, 0]).float()
        fused = self.backbone.text.head(fused_ends[:, 0]).float()
        return self.space.text(plain), self.space.text(plain.lerp(fused, self.config.fused_share))
