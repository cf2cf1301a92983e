from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from czsl_models.eva import EvaConfig
from czsl_models.prompts.encoder import PrefixTree
from czsl_models.training.batches import Batches
from tests.small import CPU, shake

NO_VARIANTS = {"model.inter_modal": False, "model.intra_modal": False}


@pytest.fixture
def batch(make_model, dataset):
    return Batches(make_model(), dataset.splits["train"]).load(np.arange(0, 42, 4), epoch=1)


def plain_image_features(model, pictures, last_adapter):
    """Through open_clip's own forward pass, with the adapters hooked on beside the FFNs."""
    tower = model.backbone.image
    adapters = [*model.image_adapters[:-1], last_adapter]
    hooks = [
        block.mlp.register_forward_hook(lambda _, inputs, output, adapter=adapter: output + adapter(inputs[0]))
        for block, adapter in zip(tower.blocks, adapters, strict=True)
    ]
    (vit,) = tower.stem.parts
    features = F.normalize(vit((pictures / 255 - tower.stem.mean) / tower.stem.std))
    for hook in hooks:
        hook.remove()
    return features


def plain_variants(model, pictures):
    last = model.image_adapters[-1]
    matrices = [
        down.T @ up for group in (last.shared, last.routed) for down, up in zip(group.down, group.up, strict=True)
    ]
    return torch.stack([plain_image_features(model, pictures, lambda h, m=m: h @ m) for m in matrices], dim=1)


def test_all_five_losses_equal_a_plain_reading_of_the_paper(make_model, batch):
    model = shake(make_model())
    soft, seen, scale = model.prompts, model.vocabulary.seen, model.backbone.logit_scale

    def texts(prompts):
        return F.normalize(PrefixTree.pack(prompts, CPU).encode(model.backbone.text, soft.table(), model.text_adapters))

    images = plain_image_features(model, batch.inputs, model.image_adapters[-1])
    variants = plain_variants(model, batch.inputs)
    logits = scale * images @ texts(soft.of_pairs(seen)).T
    expected = {"pair": F.cross_entropy(logits, batch.pairs)}
    sides = [("state", batch.states, soft.of_states()), ("object", batch.objects, soft.of_objects())]
    for side, (name, labels, prompts) in enumerate(sides):
        best = torch.stack([logits[:, [pair[side] == each for pair in seen]].amax(1) for each in range(3)], dim=1)
        expected[name] = F.cross_entropy(model.log_tau[side].exp() * best, labels)
        own = texts(prompts)
        chosen = [
            v[(v @ own[label] + 0.5 * v @ f).argmax()] for v, f, label in zip(variants, images, labels, strict=True)
        ]
        expected[f"{name}_variant"] = F.cross_entropy(scale * torch.stack(chosen) @ own.T, labels)

    losses = model(batch)
    torch.testing.assert_close({name: losses[name] for name in expected}, expected)


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"model.adapters": False}, {"state", "object", "state_variant", "object_variant"}),
        ({"model.text_to_image": False}, {"state_variant", "object_variant"}),
        ({"model.inter_modal": False}, {"state", "object", "state_variant", "object_variant"}),
        (NO_VARIANTS, {"state", "object"}),
        (NO_VARIANTS | {"model.text_to_image": False}, set()),
    ],
)
def test_each_ablation_drops_its_own_losses(make_model, batch, changes, parts):
    assert make_model(changes)(batch).keys() == {"loss", "pair", *parts}


def test_without_adapters_the_only_variant_is_the_image_feature(make_model, batch):
    model = make_model({"model.adapters": False})
    assert not any("adapters" in name for name in model.state_dict())
    variants = model.variants(model.backbone.image(batch.inputs))
    torch.testing.assert_close(variants, model.embed(batch.inputs)[:, None])


def test_without_text_to_image_beta_is_zero(make_model, batch):
    def total_probability(model):
        return model.score(model.embed(batch.inputs), model.embed_pairs(list(product(range(3), repeat=2)))).exp().sum(1)

    torch.testing.assert_close(total_probability(make_model({"model.text_to_image": False})), torch.ones(11))
    # Each state and each object is in three of the pairs: 1 + 0.5 (3 + 3).
    torch.testing.assert_close(total_probability(make_model()), torch.full((11,), 4.0))


def test_every_weight_gets_a_gradient(make_model, batch):
    model = shake(make_model())
    model(batch)["loss"].backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_losses_are_float32_when_the_towers_run_in_bfloat16(make_model, batch):
    model = shake(make_model(), scale=0.02)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(batch)
    assert {loss.dtype for loss in rounded.values()} == {torch.float32}
    assert 0 < abs(rounded["loss"] - model(batch)["loss"]) < 0.2


def test_the_search_space_leaves_out_what_the_config_makes_idle_or_impossible():
    assert len(EvaConfig().search_space()) == 7
    assert EvaConfig(routed_experts=4, shared_experts=0).search_space()["model.top_k"].values == (1, 2, 4)
    reduced = EvaConfig(adapters=False, text_to_image=False).search_space()
    assert reduced.keys() == {"train.learning_rate", "model.variant_weight"}


@pytest.mark.parametrize("form", ["softmax", "literal"])
@torch.no_grad()
def test_the_open_worlds_grid_scores_as_its_pairs_do_in_any_other_order(make_model, form):
    model = shake(make_model({"model.primitive_form": form}))
    grid, features = model.vocabulary.grid(), torch.eye(24)[:5]
    forward, backward = model.embed_pairs(grid), model.embed_pairs(grid[::-1])
    assert (forward.whole_grid, backward.whole_grid) == (True, False)
    torch.testing.assert_close(model.score(features, forward), model.score(features, backward).flip(1))


def test_the_expert_load_counts_the_state_and_the_object_tokens_apart(make_model):
    model = make_model({"model.top_k": 1})
    with torch.no_grad():
        model.prompts.states[:, 0], model.prompts.objects[:, 1] = 1e3, 1e3
        model.text_adapters[0].router.zero_()
        model.text_adapters[0].router[2, 0] = model.text_adapters[0].router[5, 1] = 1
    load = model.expert_load()
    assert (load.states.tolist(), load.objects.tolist()) == (torch.eye(8)[[2]].tolist(), torch.eye(8)[[5]].tolist())
    assert make_model({"model.top_k": 0}).expert_load() is None


@torch.no_grad()
def test_the_logit_scale_and_the_image_factor_are_settings(make_model):
    model = make_model({"model.logit_scale": 7, "model.image_adapter_factor": 0.5, "model.adapter_scale": 0.2})
    assert {adapter.scale for adapter in model.image_adapters} == {0.1}
    assert {adapter.scale for adapter in model.text_adapters} == {0.2}
    model = model.with_settings(model.settings.replace({"model.fusion_weight": 0}))
    features, candidates = torch.eye(24)[:5], model.embed_pairs(model.vocabulary.grid())
    torch.testing.assert_close(model.score(features, candidates), (7 * features @ candidates.texts.T).log_softmax(1))
