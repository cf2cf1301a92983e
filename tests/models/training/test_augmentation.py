import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from czsl_models.core.settings import PictureConfig
from czsl_models.training.batches import augment

KEYS = [[7, key] for key in range(200)]


def one_at_a_time(picture, config, key):
    random = np.random.default_rng(key)
    if config.flip and random.random() < 0.5:
        picture = picture.flip(-1)
    if config.perspective and random.random() < 0.5:
        side = picture.shape[-1] - 1
        corners = np.array([[0, 0], [side, 0], [side, side], [0, side]])
        moved = corners + (side / 2 - corners) * random.uniform(0, config.perspective, (4, 2))
        picture = transforms.perspective(picture, corners.tolist(), moved.tolist())
    if config.rotation:
        angle = random.uniform(-config.rotation, config.rotation)
        picture = transforms.rotate(picture, angle, InterpolationMode.BILINEAR)
    return picture


def noise(count, size):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("size", [15, 224])
@pytest.mark.parametrize("fields", [{}, {"rotation": 180}, {"perspective": 0.9}, {"rotation": 5, "perspective": 0.5}])
def test_a_batch_gets_the_views_that_torchvision_gives_one_at_a_time(fields, size):
    pictures, config, keys = noise(12, size), PictureConfig(**fields), KEYS[:12]
    plain = torch.stack([one_at_a_time(picture, config, key) for picture, key in zip(pictures, keys, strict=True)])
    gaps = (augment(pictures, config, keys).int() - plain).abs()
    assert gaps.max() <= len(fields)  # each resampling rounds once
    assert gaps.float().mean() < 0.01


@pytest.mark.parametrize(
    ("fields", "share"),
    [({"flip": False}, 0), ({}, 0.5), ({"flip": False, "perspective": 0.5}, 0.5), ({"flip": False, "rotation": 90}, 1)],
)
def test_each_augmentation_changes_its_share_of_the_pictures(fields, share):
    pictures = noise(len(KEYS), 8)
    changed = (augment(pictures, PictureConfig(**fields), KEYS) != pictures).flatten(1).any(1)
    assert changed.float().mean() == pytest.approx(share, abs=0.1)
