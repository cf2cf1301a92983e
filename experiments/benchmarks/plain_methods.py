"""Troika and CAMS, written plainly. Tests check that their results equal czsl's."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.cams.network import Cams
from czsl_models.layers.branches import BranchedModel, Branches
from czsl_models.prompts.encoder import Prompt, PromptEncoder
from czsl_models.troika.network import Troika
from experiments.benchmarks.plain import PlainEncoder


class _PlainTowers(BranchedModel):
    """Every prompt has 8 tokens of its own, and every image block runs in the step's precision."""

    def encoder(self, prompts: Sequence[Prompt]) -> PromptEncoder:
        return PlainEncoder(prompts, self.backbone.text)

    def adapted_tokens(self, inputs: Tensor) -> list[Tensor]:
        tower = self.backbone.image
        tokens = tower.stem(inputs).float()
        for block in tower.blocks[: self.adapters.depth]:
            tokens = block(tokens)
        return super().adapted_tokens(tokens)


class PlainTroika(_PlainTowers, Troika):
    """Each branch goes through traction by itself, with all its prompts copied to every picture."""

    def logits(self, tokens: Tensor, texts: Branches) -> Branches:
        images, logits = (tokens[:, 0], self.state_branch(tokens[:, 0]), self.object_branch(tokens[:, 0])), []
        for image, branch in zip(images, texts, strict=True):
            drawn = self.traction.forward(branch.repeat(len(tokens), 1, 1), self.traction.contexts(tokens))
            logits.append(self.backbone.logit_scale * torch.einsum("bd,bpd->bp", F.normalize(image), drawn).float())
        return Branches(*logits)


class PlainCams(_PlainTowers, Cams):
    pass
