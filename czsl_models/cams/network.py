"""CAMS's network."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.towers import block_width
from czsl_models.cams.config import CamsConfig
from czsl_models.cams.latents import Branch, GatedCrossAttention
from czsl_models.core.distributed import SharedDropout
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


class Cams(BranchedModel):
    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        config = self.config
        tower = self.backbone.image
        width = block_width(tower)
        self.latents = nn.Parameter(torch.randn(config.latents, width))
        self.latent_dropout = SharedDropout(config.latent_dropout)
        self.reader = GatedCrossAttention(width, config.layer_dropout)  # one for all blocks
        self.branches = nn.ModuleList(Branch(width, tower.width, config) for _ in Branches._fields)
        self.branch_norm = nn.LayerNorm(width)
        logit_scale = config.logit_scale or self.backbone.logit_scale
        self.logit_scale = nn.Parameter(torch.tensor([logit_scale]))  # T, and not its logarithm

    @property
    def config(self) -> CamsConfig:
        return cast(CamsConfig, self.settings.model)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features = self.embed(batch.inputs)
        texts = self.seen_texts()
        with torch.autocast(self.device.type, enabled=False):
            global_logits, logits = self.logits(features, texts)
            losses = branch_losses(logits, batch, self.config.primitive_weight)
            global_loss = F.cross_entropy(global_logits, batch.pairs)
            return {**losses, "loss": losses["loss"] + global_loss, "global": global_loss}

    def embed(self, inputs: Tensor) -> Tensor:
        """Unit features from the tower itself and from the pair, state and object branches: [batch, 4, width]."""
        outputs = self.adapted_tokens(inputs)
        latents = self.latent_dropout(self.latents)[None]
        for tokens in outputs:
            latents = self.reader(latents, tokens)
        global_feature = self.space.image(self.backbone.image.features(outputs[-1]))
        branch_features = [F.normalize(branch(latents, self.branch_norm).float()) for branch in self.branches]
        return torch.stack([global_feature, *branch_features], dim=1)

    def score(self, features: Tensor, candidates: BranchCandidates) -> Tensor:
        global_logits, logits = self.logits(features, candidates.texts)
        mixed = torch.lerp(logits.pairs, global_logits, self.config.global_weight)
        return (mixed + primitives_log_probability(logits, candidates.owners).exp()).log_softmax(1)

    def logits(self, features: Tensor, texts: Branches) -> tuple[Tensor, Branches]:
        """The logits of the tower's own feature against the pairs, and of each branch against its prompts."""
        global_feature, pair, state, obj = (self.logit_scale * features).unbind(1)
        global_logits = global_feature @ texts.pairs.T
        return global_logits, Branches(pair @ texts.pairs.T, state @ texts.states.T, obj @ texts.objects.T)
