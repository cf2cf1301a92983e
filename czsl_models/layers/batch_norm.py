"""Batch normalisation over the pictures of all workers. Torch's `SyncBatchNorm` runs only on GPUs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.core.distributed import size, total, total_with_gradient


class BatchNorm(nn.BatchNorm1d):
    """Normalises features [batch, width] in float32. A batch of one picture uses the running statistics."""

    def forward(self, features: Tensor) -> Tensor:
        assert self.running_mean is not None
        assert self.running_var is not None
        features = features.float()
        if not self.training or features.shape[0] * size() == 1:
            return F.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        count = total(features.new_full((), len(features)))
        mean = total_with_gradient(features.sum(0)) / count
        variance = total_with_gradient((features - mean).square().sum(0)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum or 0)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum or 0)
        return (features - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias
