from queue import Queue

import numpy as np
import pytest
import torch

from czsl_models.core.settings import PictureConfig
from czsl_models.training.batches import Batches, augment, prefetch

PICTURE = torch.arange(3 * 8 * 8, dtype=torch.uint8).view(3, 8, 8)


def test_an_epoch_shows_every_picture_once_in_an_order_of_its_own(make_model, dataset):
    batches = Batches(make_model(), dataset.splits["train"])
    first, second = (np.concatenate(batches.plan(epoch)).tolist() for epoch in (1, 2))
    assert sorted(first) == sorted(second) == list(range(42))
    assert first != second
    assert [len(samples) for samples in batches.plan(1)] == [7] * 6  # at most 8, and no small remainder


def test_a_samples_view_depends_on_its_epoch_and_not_on_its_batch(make_model, dataset):
    batches = Batches(make_model({"pictures.rotation": 20, "pictures.perspective": 0.3}), dataset.splits["train"])
    alone = batches.load(np.array([9]), epoch=1)
    assert torch.equal(batches.load(np.array([4, 9]), epoch=1).inputs[1:], alone.inputs)
    assert not torch.equal(batches.load(np.array([9]), epoch=2).inputs, alone.inputs)
    assert (
        (alone.states.item(), alone.objects.item())
        == dataset.splits["train"].labels[9]
        == dataset.vocabulary.seen[alone.pairs]
    )


@pytest.mark.parametrize(
    ("fields", "share"),
    [({"flip": False}, 0), ({}, 0.5), ({"flip": False, "perspective": 0.5}, 0.5), ({"flip": False, "rotation": 90}, 1)],
)
def test_each_augmentation_changes_its_share_of_the_pictures(fields, share):
    changed = [not torch.equal(augment(PICTURE, PictureConfig(**fields), [key]), PICTURE) for key in range(200)]
    assert np.mean(changed) == pytest.approx(share, abs=0.1)


def test_loading_ahead_gives_the_same_items_and_has_the_next_under_way():
    made = Queue()
    items = prefetch(made.put(number) or number for number in range(3))
    assert next(items) == 0
    assert [made.get(timeout=60), made.get(timeout=60)] == [0, 1]
    assert made.empty()
    assert list(items) == [1, 2]
