import json
from pathlib import Path

import open_clip
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from czsl_models.backbones.load import load_backbone
from czsl_models.errors import InputError
from czsl_models.saved.model import SavedModel, load_model, save_model
from czsl_models.testing.stand_ins import CLIP_CONFIG, save_clip
from tests.small import CPU, small_model


def assert_equals_open_clip(model, reference):
    size, preprocessing = model.resize.size, reference.visual.preprocess_cfg
    pictures = torch.randint(256, (2, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(preprocessing[key]).view(3, 1, 1) for key in ("mean", "std"))
    states, objects, pairs = model.vocabulary.states, model.vocabulary.objects, [(0, 1), (2, 0), (0, 2)]
    texts = [f"a photo of {states[state]} {objects[obj]}" for state, obj in pairs]
    with torch.no_grad():
        images = reference.encode_image((pictures / 255 - mean) / std, normalize=True)
        words = reference.encode_text(open_clip.tokenize(texts, reference.context_length), normalize=True)
        candidates = model.embed_pairs(pairs)
        torch.testing.assert_close(model.embed(pictures), images)
        torch.testing.assert_close(candidates.texts, words)
        model = model.with_settings(model.settings.replace({"model.fusion_weight": 0}))
        expected = F.log_softmax(reference.logit_scale.exp() * images @ words.T, dim=1)
        torch.testing.assert_close(model.score(images, candidates), expected, atol=1e-4, rtol=1e-4)


def test_new_adapters_leave_open_clips_image_and_text_outputs_unchanged(clip, make_model):
    assert_equals_open_clip(make_model(), open_clip.create_model(clip).eval())


def test_a_published_name_loads_the_full_architecture_from_the_cache(hub_cache, tmp_path, dataset):
    folder = tmp_path / "vit-b-32"
    folder.mkdir()
    torch.manual_seed(0)
    reference = open_clip.create_model("ViT-B-32-quickgelu")  # with random weights
    save_file(reference.state_dict(), folder / "open_clip_model.safetensors")
    hub_cache("timm/vit_base_patch32_clip_224.openai", folder)
    assert_equals_open_clip(small_model("ViT-B/32", dataset, {}), reference.eval())


def test_a_hub_repository_loads_as_its_folder_does(hub_cache, clip):
    hub_cache("someone/small-clip", Path(clip.removeprefix("local-dir:")))
    assert load_backbone("hf-hub:someone/small-clip", None, CPU).info == load_backbone(clip, None, CPU).info


def test_another_size_keeps_the_fingerprint(clip):
    own, larger = (load_backbone(clip, size, CPU).info for size in (None, 24))
    assert (own.size, larger.size) == (16, 24)
    assert own.fingerprint == larger.fingerprint
    with pytest.raises(InputError, match="multiple of 8"):
        load_backbone(clip, 20, CPU)


def test_models_share_a_loaded_backbone_and_start_alike_with_or_without_it(tmp_path, dataset):
    name = save_clip(tmp_path)
    first, second = small_model(name, dataset, {}), small_model(name, dataset, {})
    assert first.backbone is second.backbone
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.mark.usefixtures("hub_cache")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-B-32", "no backbone 'ViT-B-32'.*NAME/TAG"),
        ("dinov2-gpt", "Did you mean dinov2-gpt2"),
        ("ViT-B-32/openai", "Use --backbone ViT-B-32-quickgelu/openai"),
        ("ViT-L/14", "timm/vit_large_patch14_clip_224.openai"),
        ("ViT-L/14@336px", "timm/vit_large_patch14_clip_336.openai"),
        ("ViT-B-16-quickgelu/openai", "(?s)cannot be had.*--backbone dinov2-gpt2.*local-dir"),
        ("hf-hub:someone/nothing", "cannot be had"),
        ("someone/nothing", "someone/nothing cannot be had"),
        ("ViT-B-32/opnai", "no backbone.*Did you mean"),
        ("ViT-B-33/openai", "no backbone.*Did you mean"),
        ("ViT-L/16", "no backbone.*Did you mean"),
        ("local-dir:/no/such/folder", "/no/such/folder cannot be had: there is no such folder"),
    ],
)
def test_a_backbone_that_cannot_be_used_is_refused_by_name(name, message):
    with pytest.raises(InputError, match=message):
        load_backbone(name, None, CPU)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:1000])])
def test_missing_weights_are_never_replaced_by_random_ones(tmp_path, damage):
    name = save_clip(tmp_path)
    damage(tmp_path / "open_clip_model.safetensors")
    with pytest.raises(InputError, match="cannot be had"):
        load_backbone(name, None, CPU)


OTHER_KINDS = {
    "resnet": {"vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "head_width": 32}},
    "convnext": {"vision_cfg": {"image_size": 32, "timm_model_name": "convnext_atto", "timm_pool": ""}},
    "mean-pooled": {"vision_cfg": CLIP_CONFIG["vision_cfg"] | {"pool_type": "avg"}},
    "other blocks": {"text_cfg": CLIP_CONFIG["text_cfg"] | {"scale_attn": True}},
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_any_other_model_gives_its_frozen_features_and_is_refused_for_prompts(tmp_path, dataset, kind):
    name = save_clip(tmp_path, config=CLIP_CONFIG | OTHER_KINDS[kind])
    model, reference = small_model(name, dataset, {"model": {"name": "zero-shot"}}), open_clip.create_model(name).eval()
    pictures = torch.randint(256, (2, 3, model.resize.size, model.resize.size), dtype=torch.uint8)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (model.backbone_info.mean, model.backbone_info.std))
    words = open_clip.tokenize(["a photo of blue dots"], reference.context_length)
    with torch.no_grad():
        torch.testing.assert_close(
            model.extractor.encode(pictures), reference.encode_image((pictures / 255 - mean) / std)
        )
        torch.testing.assert_close(model.embed_pairs([(0, 1)]), reference.encode_text(words, normalize=True))
    for other in ("scen", "gda", "probe"):
        assert small_model(name, dataset, {"model": {"name": other}}).extractor.width == CLIP_CONFIG["embed_dim"]
    for other in ("eva", "csp"):
        with pytest.raises(InputError, match="gives only frozen features"):
            small_model(name, dataset, {"model": {"name": other}})


@pytest.mark.parametrize(
    ("has_code", "message"), [(True, "which czsl never runs"), (False, "the tokenizer of .* cannot be had")]
)
def test_a_tokenizer_that_is_missing_or_needs_its_own_code_is_refused(
    tmp_path, dataset, monkeypatch, has_code, message
):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    name = save_clip(tmp_path, config=CLIP_CONFIG | {"text_cfg": CLIP_CONFIG["text_cfg"] | {"hf_tokenizer_name": "x"}})
    if has_code:
        (tmp_path / "own.py").write_text("raise SystemExit('remote code ran')")
        config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        small_model(name, dataset, {"model": {"name": "zero-shot"}}).embed_pairs([(0, 0)])


def test_the_architecture_covers_how_a_text_is_read(tmp_path):
    changes = [{}, {"pool_type": "first"}, {"pool_type": "last"}, {"no_causal_mask": True}]
    configs = (CLIP_CONFIG | {"text_cfg": CLIP_CONFIG["text_cfg"] | change} for change in changes)
    names = [save_clip(tmp_path / str(number), config=config) for number, config in enumerate(configs)]
    assert len({load_backbone(name, None, CPU).info.architecture for name in names}) == len(changes)


@pytest.mark.parametrize(
    "change", [{"quick_gelu": False}, {"vision_cfg": CLIP_CONFIG["vision_cfg"] | {"head_width": 8}}]
)
def test_another_architecture_on_the_same_weights_gets_new_features_and_is_refused_by_a_saved_model(
    tmp_path, dataset, change
):
    def features():
        model = small_model(name, dataset, {"model": {"name": "probe"}})
        return model, torch.tensor(model.inputs(dataset.splits["val"]))

    name = save_clip(tmp_path / "clip")
    model, before = features()
    save_model(SavedModel(model, {}), tmp_path / "model")
    del model  # or its backbone would be shared
    (tmp_path / "clip/open_clip_config.json").write_text(json.dumps({"model_cfg": CLIP_CONFIG | change}))
    assert not torch.equal(features()[1], before)
    with pytest.raises(InputError, match="another architecture"):
        load_model(tmp_path / "model", CPU)
