"""Adapters in the top blocks only, fixed prompts, and the cache beneath them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import czsl_models
from czsl_models.data.store import usage
from czsl_models.evaluation.scoring import Features
from czsl_models.prompts.fixed import encode_texts
from czsl_models.saved.model import SavedModel, load_model, save_model
from czsl_models.training.batches import Batches
from tests.small import CPU, shake, small_model

CHEAP = {"model.image_blocks": 1, "model.text_blocks": 1, "model.prompts": "fixed"}


@pytest.fixture(params=["clip", "siglip"])
def cheap(request, dataset):
    return lambda changes=None: small_model(request.getfixturevalue(request.param), dataset, CHEAP | (changes or {}))


def step(model, dataset, bfloat16=False):
    batch = Batches(model, dataset.splits["train"]).load(np.arange(12), epoch=1)
    with torch.autocast("cpu", enabled=bfloat16):
        losses = model(batch)
    losses["loss"].backward()
    return batch, losses, [weight.grad for weight in model.parameters()]


@pytest.mark.parametrize(
    "changes",
    [{}, {"pictures.flip": False}, {"model.image_blocks": 0, "model.text_blocks": 0}, {"model.middle_blocks": 5}],
)
@pytest.mark.parametrize("bfloat16", [False, True])
def test_cached_and_uncached_training_make_the_same_update_and_features(cheap, dataset, changes, bfloat16):
    models = [shake(cheap(changes | {"train.token_cache": budget})) for budget in (1, 0)]
    (cached, *with_cache), (uncached, *without) = (step(model, dataset, bfloat16) for model in models)
    assert (cached.inputs.ndim, uncached.inputs.ndim) == (3, 4)
    assert with_cache[0].keys() == {"loss", "pair", "state", "object", "state_variant", "object_variant"}
    torch.testing.assert_close(with_cache, without, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(Features(model, dataset.splits["val"])[:] for model in models))


def test_the_middle_blocks_change_nothing_until_they_are_trained(cheap, dataset):
    with_middle, val = cheap({"model.middle_blocks": 5}), dataset.splits["val"]
    with_middle.prepare(dataset.splits["train"])
    torch.testing.assert_close(Features(with_middle, val)[:], before := Features(cheap(), val)[:])
    np.testing.assert_array_equal(with_middle.inputs(val)[1], np.asarray(with_middle.inputs(val))[1])
    assert cheap({"model.middle_blocks": 5, "model.adapters": False}).middle is None
    shake(with_middle.middle)
    assert not torch.allclose(Features(with_middle, val)[:], before, atol=1e-2)
    assert cheap({"model.middle_blocks": 5, "model.image_blocks": 2}).middle is None  # none lies beneath the adapters


def test_a_small_set_is_gone_through_until_an_epoch_has_enough_steps(cheap, dataset):
    train = dataset.splits["train"]
    once, several = (Batches(cheap({"train.least_steps": least}), train).plan(1) for least in (1, 20))
    assert len(once) < 20 <= len(several) < 20 + len(once)
    assert set(np.bincount(np.concatenate(several))) == {len(several) // len(once)}


def test_a_cached_step_runs_no_block_beneath_the_adapters(cheap, dataset):
    step(model := cheap(), dataset)
    ran = []
    lowest = (tower.blocks[0].ln_2 for tower in (model.backbone.image, model.backbone.text))
    hooks = [layer.register_forward_hook(lambda _, inputs, __: ran.append(len(inputs[0]))) for layer in lowest]
    step(cheap({"seed": 1, "model.rank": 2}), dataset)  # another trial
    for hook in hooks:
        hook.remove()
    assert ran == [model.lower_blocks.shape[0]]  # the tokens of one blank picture, which tells the shape


def test_an_augmentation_that_cannot_be_cached_is_computed(cheap, dataset):
    assert step(cheap({"pictures.rotation": 5}), dataset)[0].inputs.dtype == torch.uint8


def test_a_cache_that_is_beyond_its_budget_is_not_begun(cheap, dataset, empty_cache, caplog):
    """The budget would hold the pictures, but not their mirror images too."""
    one_picture = cheap().lower_blocks.encode(torch.zeros(1, 3, 16, 16))
    budget = 1.5 * len(dataset.splits["train"]) * one_picture.nbytes / 1e9
    assert step(cheap({"train.token_cache": budget, "model.text_blocks": 0}), dataset)[0].inputs.dtype == torch.uint8
    assert "tokens" not in {kind for _, kind in usage()}
    assert "Raise --train.token-cache" in caplog.text


def test_the_budget_is_for_the_whole_data_set_and_not_for_each_split(cheap, dataset):
    budget = 3 * len(dataset.splits["val"]) * cheap().lower_blocks.encode(torch.zeros(1, 3, 16, 16)).nbytes / 1e9
    assert cheap({"train.token_cache": budget}).inputs(dataset.splits["val"])[0].dtype == np.uint8


def test_a_cache_that_would_fill_the_disk_is_not_begun(cheap, dataset, empty_cache, monkeypatch):
    monkeypatch.setattr("czsl_models.core.encoding.SPARE_BYTES", 10**18)
    assert step(cheap(), dataset)[0].inputs.dtype == torch.uint8
    assert "tokens" not in {kind for _, kind in usage()}


def test_tokens_that_are_stored_are_read_though_the_disk_is_full(cheap, dataset, monkeypatch):
    step(cheap(), dataset)
    monkeypatch.setattr("czsl_models.core.encoding.SPARE_BYTES", 10**18)
    assert step(cheap(), dataset)[0].inputs.ndim == 3


def test_a_prefix_that_leaves_no_room_for_the_names_is_refused(cheap):
    with pytest.raises(czsl_models.InputError, match=r"Shorten --model\.prefix"):
        cheap({"model.prefix": "a photo of " * 5})


@torch.no_grad()
def test_a_fixed_prompt_is_its_words_unit_feature_with_its_names_vectors(cheap):
    model = shake(cheap({"model.text_blocks": 0}))
    words = F.normalize(encode_texts(model.backbone, ["red dots"], None))
    expected = F.normalize(words + model.name_vectors.states[2] + model.name_vectors.objects[1])
    torch.testing.assert_close(model.embed_pairs([(2, 1)]).texts, expected)


@pytest.mark.parametrize("text_blocks", [0, 1])
def test_fixed_prompts_serve_the_open_world_and_new_names(cheap, data, tmp_path, text_blocks):
    save_model(SavedModel(shake(cheap({"model.text_blocks": text_blocks, "model.fusion_weight": 0})), {}), tmp_path)
    model = czsl_models.load(tmp_path)

    def odds(candidates):
        chances = {(p.state, p.object): p.probability for p in model.predict([data / "1.png"], 9, candidates)[0]}
        return chances["red", "dots"] / chances["blue", "bars"]

    assert odds([("red", "dots"), ("mauve", "hats"), ("blue", "bars")]) == pytest.approx(odds("open"), rel=1e-3)


def test_the_scale_multiplies_the_adapters_of_both_towers(cheap):
    model = cheap({"model.adapter_scale": 0.25})
    assert {adapter.scale for adapter in (*model.image_adapters, *model.text_adapters)} == {0.25}


def test_only_siglip_is_cheap_by_default_and_a_saved_model_says_so(clip, siglip, dataset, tmp_path):
    whole = small_model(clip, dataset, {})
    assert (len(whole.image_adapters), len(whole.text_adapters), whole.lower_blocks) == (2, 2, None)
    save_model(SavedModel(small_model(siglip, dataset, {}), {}), tmp_path)
    config = load_model(tmp_path, CPU).model.config
    assert (config.image_blocks, config.text_blocks, config.prompts) == (2, 0, "fixed")
