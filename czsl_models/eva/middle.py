"""An addition to the paper: the image feature also gets a learned map of the middle blocks' mean tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.baselines.equations import Labels, fit_whitening

SHRINKAGE = 0.3
SCALE = 0.3  # of the output, which is added to a unit vector


class MiddleMap(nn.Module):
    """A linear map that starts at zero. Its input is whitened within pairs, so that it learns in few steps."""

    def __init__(self, blocks: int, block_width: int, width: int) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.zeros(blocks, block_width))
        self.whitening = nn.Buffer(torch.eye(block_width).repeat(blocks, 1, 1))
        self.weight = nn.Parameter(torch.zeros(width, blocks * block_width))

    def fit(self, means: Tensor, labels: Labels) -> None:
        """Fit each block's centre and whitening to the train pictures' mean tokens [pictures, blocks, block width]."""
        for block, view in enumerate(F.normalize(means, dim=-1).unbind(1)):
            centred = F.normalize(view - view.mean(0))
            whitening = fit_whitening(centred, labels, SHRINKAGE)
            self.centres[block] = view.mean(0)
            self.whitening[block] = whitening / (centred @ whitening).norm(dim=1).mean().clamp(min=1)

    def forward(self, means: Tensor) -> Tensor:
        """Map mean tokens [batch, blocks, block width] to the features' shift [batch, width], in float32."""
        with torch.autocast(means.device.type, enabled=False):
            centred = F.normalize(F.normalize(means, dim=-1) - self.centres, dim=-1)
            whitened = (centred.transpose(0, 1) @ self.whitening).transpose(0, 1)
            return SCALE * F.linear(whitened.flatten(1), self.weight)


def shifted(features: Tensor, shift: Tensor | None) -> Tensor:
    """Unit features [batch, variants, width], with any output of the map added."""
    return features if shift is None else F.normalize(features + shift[:, None], dim=-1)
