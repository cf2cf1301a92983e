from queue import Queue

import numpy as np
import torch

from czsl_models.io.parallel import prefetch
from czsl_models.training.batches import Batches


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


def test_loading_ahead_gives_the_same_items_and_has_the_next_under_way():
    made = Queue()
    items = prefetch(made.put(number) or number for number in range(3))
    assert next(items) == 0
    assert [made.get(timeout=60), made.get(timeout=60)] == [0, 1]
    assert made.empty()
    assert list(items) == [1, 2]


def test_each_pass_through_a_small_set_has_views_of_its_own(make_model, dataset):
    changes = {"pictures.rotation": 20, "train.batch_size": 42, "train.least_steps": 2}
    first, second = (passes[0].batch for _, passes in Batches(make_model(changes), dataset.splits["train"]).updates(1))
    one, other = (batch.inputs[np.argsort(batch.samples)] for batch in (first, second))
    assert (one != other).flatten(1).any(1).all()
