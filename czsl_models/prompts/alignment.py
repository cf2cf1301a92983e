"""Bringing two towers into one space, when they were not trained together."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
