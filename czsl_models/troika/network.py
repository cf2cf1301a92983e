"""Troika's network."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl_models.core.distributed import BatchNorm
from czsl_models.core.model import Batch
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary
from czsl_models.layers.branches import (
    BranchCandidates,
    BranchedModel,
    Branches,
    branch_losses,
    primitives_log_probability,
)
from czsl_models.prompts.encoder import prompt_budget
from czsl_models.troika.config import TroikaConfig
from czsl_models.troika.traction import Context, Traction

CPU_PROMPTS, GPU_PROMPTS = 64, 512  # in a chunk; constant, since the dropout masks depend on the chunks
ACTIVATION_BYTES = 100  # kept for the backward pass, for each picture, prompt, layer and unit of width, in float32


class Troika(BranchedModel):
    pictures_at_once = 32

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        config = self.config
        width = self.backbone.image.width
        self.state_branch = _disentangler(width, config.branch_dropout)
        self.object_branch = _disentangler(width, config.branch_dropout)
        self.traction = Traction(width, config.traction_layers, config.traction_dropout)

    @property
    def config(self) -> TroikaConfig:
        return cast(TroikaConfig, self.settings.model)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.logits(self.embed(batch.inputs), self.seen_texts())
        return branch_losses(logits, batch, self.config.primitive_weight)

    def embed(self, inputs: Tensor) -> Tensor:
        """The picture's feature and then its patches', [batch, tokens, width]."""
        return self.space.centre(self.backbone.image.token_features(self.adapted_tokens(inputs)[-1]))

    def pooled(self, features: Tensor) -> Tensor:
        return features[:, 0]

    def score(self, features: Tensor, candidates: BranchCandidates) -> Tensor:
        logits = self.logits(features, candidates.texts)
        primitives = primitives_log_probability(logits, candidates.owners)
        if self.config.score_form == "logit":
            return (logits.pairs + primitives.exp()).log_softmax(1)
        return torch.logaddexp(logits.pairs.log_softmax(1), primitives)

    def logits(self, tokens: Tensor, texts: Branches) -> Branches:
        """Each branch's logits [batch, prompts], against its prompts after their traction to each picture."""
        pooled = self.pooled(tokens)
        contexts = self.traction.contexts(tokens)
        images = pooled, self.state_branch(pooled), self.object_branch(pooled)
        to_recompute = self._prompts_to_recompute(tokens.shape[0], sum(map(len, texts))) if self.training else 0
        logits = []
        for image, branch in zip(images, texts, strict=True):
            unit = F.normalize(image.float())
            cosines = []
            for chunk in branch.split(CPU_PROMPTS if branch.is_cpu else GPU_PROMPTS):
                if to_recompute > 0:
                    cosines.append(checkpoint(self._cosines, unit, chunk, contexts, use_reentrant=False))
                else:
                    cosines.append(self._cosines(unit, chunk, contexts))
                to_recompute -= len(chunk)
            logits.append(self.backbone.logit_scale * torch.cat(cosines, dim=1))
        return Branches(*logits)

    def _cosines(self, images: Tensor, texts: Tensor, contexts: list[Context]) -> Tensor:
        """The cosines [batch, prompts], as a sum of products, since autocast would round a matrix product."""
        return (self.traction.forward(texts, contexts) * images[:, None]).sum(2)

    def _prompts_to_recompute(self, pictures: int, prompts: int) -> int:
        """How many prompts' activations do not fit in --train.prompt-memory."""
        prompt_bytes = ACTIVATION_BYTES * pictures * self.config.traction_layers * self.backbone.image.width
        if torch.is_autocast_enabled(self.device.type):
            prompt_bytes //= 2
        return prompts - int(prompt_budget(self.settings.train.prompt_memory, self.device) / prompt_bytes)


def _disentangler(width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), BatchNorm(width), nn.ReLU(), nn.Dropout(dropout))
