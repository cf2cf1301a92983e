"""SigLIP in both formats, and CLIP in that of transformers, against those libraries' own outputs."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from czsl_models.backbones import transformers_format
from czsl_models.backbones.hub import fetch
from czsl_models.backbones.load import load_backbone
from czsl_models.backbones.transformers_format import DEFAULTS
from czsl_models.core.inputs import architecture, as_tensor, fingerprint
from czsl_models.errors import InputError
from czsl_models.prompts import fixed
from czsl_models.training.batches import Batches
from tests.small import CPU, save_for_transformers, save_tokenizer, shake, small_model

PAIRS, TEXTS = [(0, 1), (2, 0)], ["a photo of blue dots", "a photo of red bars"]
WHOLE = {"model.image_blocks": 99, "model.text_blocks": 99, "model.prompts": "learned"}
REAL = "google/siglip-base-patch16-224"


def folder_of(name):
    return Path(name.removeprefix("local-dir:"))


def pictures_and_pixels(info):
    pictures = torch.randint(256, (2, 3, info.size, info.size), generator=torch.Generator().manual_seed(0))
    return pictures.byte(), (pictures / 255 - torch.tensor(info.mean).view(3, 1, 1)) / torch.tensor(info.std).view(
        3, 1, 1
    )


@torch.no_grad()
def assert_same_features(name, size, dataset, encode_pixels, texts):
    """Of zero-shot, and of a new EVA with either kind of prompt. Each name is one word piece."""
    models = [
        {"name": "zero-shot"},
        {"name": "eva", "prompts": "fixed"},
        {"name": "eva", "prompts": "learned", "text_blocks": 2},
    ]
    zero_shot, cheap, eva = (small_model(name, dataset, {"model": each, "pictures.size": size}) for each in models)
    pictures, pixels = pictures_and_pixels(eva.backbone_info)
    images = F.normalize(encode_pixels(pixels))
    for found in (zero_shot.embed(zero_shot.extractor.encode(pictures)), eva.embed(pictures)):
        torch.testing.assert_close(found, images)
    for found in (zero_shot.embed_pairs(PAIRS), cheap.embed_pairs(PAIRS).texts, eva.embed_pairs(PAIRS).texts):
        torch.testing.assert_close(found, F.normalize(texts))


def nearest_grid(positions, side):
    own = round(len(positions) ** 0.5)
    nearest = ((torch.arange(side) + 0.5) * own / side).long()
    return positions.unflatten(0, (own, own))[nearest][:, nearest].flatten(0, 1)


@torch.no_grad()
def assert_equals_transformers(name, folder, size, dataset):
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder, dtype=torch.float32),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    info = load_backbone(name, size, CPU).info  # which saved models and the store's rows are checked against
    assert info.fingerprint == fingerprint(model.state_dict())
    assert info.architecture == architecture(model.vision_model, model.text_model)
    context, embeddings = model.config.text_config.max_position_embeddings, model.vision_model.embeddings
    if model.config.model_type == "siglip":
        grid = nearest_grid(embeddings.position_embedding.weight, size // embeddings.patch_size)
        embeddings.interpolate_pos_encoding = lambda *_: grid

    def encode_pixels(pixels):
        return model.get_image_features(pixels, interpolate_pos_encoding=True).pooler_output

    ids = tokenizer(TEXTS, padding="max_length", max_length=context, return_tensors="pt")["input_ids"]
    assert_same_features(name, size, dataset, encode_pixels, model.get_text_features(ids).pooler_output)


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
@pytest.mark.parametrize("size", [16, 24])
def test_features_equal_those_of_transformers(tmp_path, dataset, kind, size):
    assert_equals_transformers(save_for_transformers(tmp_path, kind), tmp_path, size, dataset)


@pytest.mark.slow
@pytest.mark.parametrize("size", [224, 144])
def test_the_real_siglips_features_equal_those_of_transformers(dataset, size):
    backbone = load_backbone(f"hf-hub:{REAL}", size, CPU)
    assert backbone.logit_scale == pytest.approx(117, abs=1)
    assert_equals_transformers(f"hf-hub:{REAL}", fetch(REAL, "config.json").parent, size, dataset)


@pytest.mark.slow
@torch.no_grad()
def test_the_real_siglip_2_gives_transformers_features_from_the_picture_on(dataset):
    name = "google/siglip2-base-patch16-224"
    model, folder = small_model(name, dataset, {"model": {"name": "zero-shot"}}), fetch(name, "config.json").parent
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8))
    pixels = transformers.AutoProcessor.from_pretrained(folder).image_processor(picture, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(folder).get_image_features(**pixels).pooler_output
    found = model.extractor.encode(as_tensor(np.asarray(model.resize.apply(picture))[None]))
    assert F.cosine_similarity(found, expected) > 0.9999
    assert_equals_transformers(name, folder, 224, dataset)


@pytest.mark.parametrize("activation", [{}, {"act_kwargs": {"approximate": "tanh"}}], ids=["siglip", "siglip 2"])
@torch.no_grad()
def test_features_equal_those_of_open_clip(tmp_path, dataset, monkeypatch, activation):
    import timm

    small = {"embed_dim": 32, "depth": 2, "num_heads": 2, "patch_size": 8}
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda *name, **options: create(*name, **options | small)
    )  # no small one is listed
    config = open_clip.get_model_config("ViT-B-16-SigLIP") | {"embed_dim": 32}
    config["vision_cfg"]["image_size"] = 16
    pieces = save_tokenizer(tmp_path, "$A </s>")
    config["text_cfg"] |= {
        "context_length": 12,
        "vocab_size": pieces,
        "width": 32,
        "heads": 2,
        "layers": 2,
        **activation,
    }
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    name = f"local-dir:{tmp_path}"
    reference = shake(open_clip.create_model(name, load_weights=False).eval(), 0.05)
    save_file(reference.state_dict(), tmp_path / "open_clip_model.safetensors")
    texts = reference.encode_text(open_clip.get_tokenizer(name)(TEXTS))
    assert_same_features(name, None, dataset, reference.encode_image, texts)


@torch.no_grad()
def test_evas_variants_are_the_pooling_heads_output_with_one_expert(siglip, dataset):
    eva, reference = shake(small_model(siglip, dataset, {})), transformers.AutoModel.from_pretrained(folder_of(siglip))
    vision, (*adapters, last) = reference.vision_model, eva.image_adapters
    for layer, adapter in zip(vision.encoder.layers, adapters, strict=True):
        layer.mlp.register_forward_hook(lambda _, inputs, output, adapter=adapter: output + adapter(inputs[0]))
    pictures, pixels = pictures_and_pixels(eva.backbone_info)
    variants = eva.variants(eva.backbone.image(pictures, eva.image_adapters))
    expert = last.routed.down[2].T @ last.routed.up[2]
    vision.head.mlp.register_forward_hook(lambda _, inputs, output: output + inputs[0] @ expert)
    torch.testing.assert_close(variants[:, 1 + 2], F.normalize(vision(pixels).pooler_output))


def test_padded_prompts_in_chunks_give_the_same_gradients(siglip, dataset):
    gradients = []
    for memory in (None, 1e-9):
        model = shake(small_model(siglip, dataset, {"train.prompt_memory": memory, **WHOLE}))
        model(Batches(model, dataset.splits["train"]).load(np.arange(8), 1))["loss"].backward()
        gradients.append([weight.grad for weight in model.parameters()])
    assert all(gradient.any() for gradient in gradients[0])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_each_fixed_prompt_is_encoded_once(siglip, monkeypatch, tmp_path):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path))
    backbone, encode, encoded = load_backbone(siglip, None, CPU), fixed._encode, []
    monkeypatch.setattr(fixed, "_encode", lambda backbone, part: (encoded.extend(part), encode(backbone, part))[1])
    first, second = (
        fixed.encode_texts(backbone, texts, None) for texts in (["red", "blue"], ["green", "red", "green"])
    )
    assert len(encoded) == len(set(encoded)) == 3
    assert torch.equal(first[0], second[1])


def test_another_tokenizer_on_the_same_weights_gets_new_features(siglip, tmp_path):
    save_tokenizer(shutil.copytree(folder_of(siglip), tmp_path / "other"), "<s> $A </s>")
    backbones = (load_backbone(name, None, CPU) for name in (siglip, f"local-dir:{tmp_path / 'other'}"))
    assert not torch.equal(*(fixed.encode_texts(each, ["red"], None) for each in backbones))


@pytest.mark.parametrize("fault", ["damaged", "not writable", "no temporary folder"])
def test_prompts_are_encoded_without_a_cache_that_cannot_be_used(siglip, monkeypatch, tmp_path, caplog, fault):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path))
    backbone = load_backbone(siglip, None, CPU)
    expected = fixed.encode_texts(backbone, ["red"], None)
    (table,) = tmp_path.glob("store/*/*.arrow")
    table.write_bytes(b"x" * 5000)
    if fault == "no temporary folder":
        monkeypatch.setattr("tempfile.tempdir", str(table))
    if fault != "damaged":
        monkeypatch.setenv("CZSL_CACHE", str(table))
    assert torch.equal(fixed.encode_texts(backbone, ["red"], None), expected)
    assert ("is damaged" if fault == "damaged" else "cannot be written") in caplog.text


def changed_copy(siglip, folder, change):
    config = json.loads((shutil.copytree(folder_of(siglip), folder) / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))
    return load_backbone(f"local-dir:{folder}", None, CPU)


def test_the_architecture_tells_which_tower_has_another_activation(siglip, tmp_path):
    image, text = (
        changed_copy(siglip, tmp_path / tower, lambda config, tower=tower: config[tower].update(hidden_act="relu"))
        for tower in ("vision_config", "text_config")
    )
    assert len({each.info.architecture for each in (image, text, load_backbone(siglip, None, CPU))}) == 3


@pytest.mark.usefixtures("hub_cache")
def test_a_kernel_that_a_config_names_is_not_fetched(siglip, tmp_path):
    named = changed_copy(siglip, tmp_path / "model", lambda config: config.update(attn_implementation="someone/kernel"))
    assert named.info == load_backbone(siglip, None, CPU).info


def test_a_models_own_size_need_not_be_a_multiple_of_its_patches(siglip, tmp_path):
    backbone = changed_copy(siglip, tmp_path / "model", lambda config: config["vision_config"].update(image_size=20))
    pictures, pixels = pictures_and_pixels(backbone.info)
    expected = transformers.AutoModel.from_pretrained(tmp_path / "model").vision_model(pixels).pooler_output
    assert backbone.info.size == 20
    torch.testing.assert_close(backbone.extractor.encode(pictures), expected)


def test_a_folder_that_a_whole_processor_was_saved_to_loads(siglip, tmp_path):
    folder = shutil.copytree(folder_of(siglip), tmp_path / "model", ignore=shutil.ignore_patterns("preprocessor*"))
    pictures = transformers.SiglipImageProcessor(image_std=[0.25] * 3)
    transformers.SiglipProcessor(pictures, transformers.AutoTokenizer.from_pretrained(folder)).save_pretrained(folder)
    assert load_backbone(f"local-dir:{folder}", None, CPU).info.std == (0.25,) * 3


@pytest.mark.parametrize("prefix", ["hf-hub:", ""])
def test_a_hub_repository_loads_from_the_cache_as_its_folder_does(hub_cache, siglip, prefix):
    hub_cache("someone/small-siglip", folder_of(siglip))
    assert load_backbone(f"{prefix}someone/small-siglip", None, CPU).info == load_backbone(siglip, None, CPU).info


def in_shards(folder):
    model = transformers.AutoModel.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="50KB")


def as_an_older_release_saved_it(folder):
    """Pickled in half precision, with a prefix, the positions' numbers, and a second section in its config."""
    weights = {f"clip.{name}": tensor.half() for name, tensor in load_file(folder / "model.safetensors").items()}
    torch.save(
        weights | {"clip.text_model.embeddings.position_ids": torch.arange(12)[None]}, folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    config = json.loads((folder / "config.json").read_text())
    config["vision_config_dict"] = config["vision_config"] | {"hidden_act": "gelu_new"}
    (folder / "config.json").write_text(json.dumps(config))


def with_a_block_left_out(folder):
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["num_hidden_layers"] = 1
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("change", [in_shards, as_an_older_release_saved_it, with_a_block_left_out])
def test_other_forms_of_a_folder_are_read_as_transformers_reads_them(tmp_path, dataset, change):
    name = save_for_transformers(tmp_path, "CLIP")
    change(tmp_path)
    assert_equals_transformers(name, tmp_path, 16, dataset)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_the_defaults_are_those_of_transformers(kind):
    config = transformers.AutoConfig.for_model(kind)
    for tower, defaults in DEFAULTS[kind].items():
        names = defaults.keys() - {"image_size"} if tower == "text" else defaults
        assert all(getattr(getattr(config, f"{tower}_config"), name) == defaults[name] for name in names)


def test_a_fingerprint_is_remembered_until_its_file_changes(siglip, tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr(transformers_format, "REMEMBERED_BYTES", 0)
    folder = shutil.copytree(folder_of(siglip), tmp_path / "model")

    def fingerprint_of_scale():
        return transformers_format.Weights(folder, "").fingerprint(["logit_scale"])

    first = fingerprint_of_scale()
    with monkeypatch.context() as patch:
        patch.delattr(transformers_format, "digest_of_tensors")
        assert fingerprint_of_scale() == first
    (note,) = empty_cache.glob("fingerprints/*")
    note.write_text("0" + note.read_text())
    assert fingerprint_of_scale() == first
    save_file({"logit_scale": torch.ones(1)}, folder / "model.safetensors")
    assert fingerprint_of_scale() == fingerprint({"": torch.ones(1)}) != first


def test_a_file_that_is_replaced_after_it_was_opened_is_not_mixed_with_the_first(tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr(transformers_format, "REMEMBERED_BYTES", 0)

    def replaced(save, name):
        save({"scale": torch.zeros(1)}, tmp_path / name)
        os.utime(tmp_path / name, (0, 0))  # a clock's tick may hold both writes
        opened = transformers_format.Weights(tmp_path, "")
        save({"scale": torch.ones(1)}, tmp_path / name)
        return opened

    assert replaced(torch.save, "pytorch_model.bin").fingerprint(["scale"]) == fingerprint({"": torch.zeros(1)})
    assert transformers_format.Weights(tmp_path, "").fingerprint(["scale"]) == fingerprint({"": torch.ones(1)})
    with pytest.raises(OSError, match="has changed since the backbone was loaded"):
        replaced(save_file, "model.safetensors").read_once("scale")


def without_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["vision_model.head.probe"]
    save_file(weights, folder / "model.safetensors")


def with_remote_code(folder):
    (folder / "own.py").write_text("raise SystemExit('remote code ran')")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without_a_weight, "lacks vision_model.head.probe"),
        (with_remote_code, "holds a model of the type 'own'. czsl loads CLIP, SigLIP"),
        (lambda folder: (folder / "config.json").unlink(), "holds model.safetensors, .* no model's config. czsl loads"),
        (lambda folder: (folder / "tokenizer_config.json").unlink(), "lacks tokenizer_config.json"),
    ],
)
def test_a_folder_that_holds_no_whole_supported_model_is_refused(siglip, tmp_path, damage, message):
    damage(shutil.copytree(folder_of(siglip), tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        load_backbone(f"local-dir:{tmp_path / 'model'}", None, CPU)


def test_a_repository_with_another_model_says_what_it_holds():
    with pytest.raises(InputError, match="holds a model of the type 'gpt2'") as refusal:
        load_backbone("distilbert/distilgpt2", None, CPU)
    assert "connection" not in str(refusal.value)
