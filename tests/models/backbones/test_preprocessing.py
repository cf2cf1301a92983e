"""Each backbone's own filter and size, and those that stored models and runs keep."""

import json
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from czsl_models import upgrade
from czsl_models.data.images import Resize
from czsl_models.errors import InputError
from czsl_models.saved.model import SavedModel, load_model, save_model
from czsl_models.testing.stand_ins import CLIP_CONFIG, save_clip
from tests.small import CPU, small_model

PROBE = {"model": {"name": "probe"}}
PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8))


def with_filter(folder, name):
    config = {"model_cfg": CLIP_CONFIG, "preprocess_cfg": {"interpolation": name, "resize_mode": "squash"}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


def network_input(model):
    mean, std = model.backbone_info.mean, model.backbone_info.std
    return ((np.asarray(model.resize.apply(PICTURE)) / 255 - mean) / std).transpose(2, 0, 1)


def as_format_1(folder, **pictures):
    description = json.loads((folder / "model.json").read_text()) | {"format_version": 1}
    del description["checksum"], description["backbone"]["resample"], description["config"]["pictures"]["resample"]
    description["config"]["pictures"] |= pictures
    (folder / "model.json").write_text(json.dumps(description))


@pytest.mark.parametrize("resample", ["bilinear", "bicubic", "random"])
def test_a_picture_is_prepared_as_open_clip_prepares_it(tmp_path, dataset, resample):
    save_clip(tmp_path)
    _, _, prepare = open_clip.create_model_and_transforms(name := with_filter(tmp_path, resample))
    np.testing.assert_allclose(network_input(small_model(name, dataset, PROBE)), prepare(PICTURE), atol=1e-5)


@pytest.mark.parametrize("resample", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_a_picture_is_prepared_as_transformers_prepares_it(siglip, tmp_path, dataset, resample):
    folder = shutil.copytree(siglip.removeprefix("local-dir:"), tmp_path / "siglip")
    prepare = transformers.SiglipImageProcessor(size={"height": 16, "width": 16}, resample=resample)
    prepare.save_pretrained(folder)
    found = network_input(small_model(str(folder), dataset, PROBE))
    np.testing.assert_allclose(found, prepare(PICTURE)["pixel_values"][0], atol=0.01)  # a level is 0.008


def test_a_published_name_brings_its_filter(hub_cache, tmp_path, dataset, monkeypatch):
    save_clip(tmp_path / "clip")
    hub_cache("timm/PE-Core-B-16", tmp_path / "clip")
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "PE-Core-B-16", CLIP_CONFIG)  # no small one is listed
    info = small_model("PE-Core-B-16/meta", dataset, PROBE).backbone_info
    assert (info.mean, info.std, info.resample) == ((0.5,) * 3, (0.5,) * 3, "bilinear")


def test_each_filter_has_its_own_cached_features(clip, dataset):
    models = (
        small_model(clip, dataset, PROBE | {"pictures.size": 24, "pictures.resample": each})
        for each in ("auto", "bilinear")
    )
    assert not np.array_equal(*(model.inputs(dataset.splits["val"]) for model in models))


def test_a_saved_model_keeps_its_filter_and_one_of_format_1_keeps_bicubic(tmp_path, dataset):
    save_clip(tmp_path / "clip")
    save_model(SavedModel(small_model(with_filter(tmp_path / "clip", "bilinear"), dataset, PROBE), {}), tmp_path)
    assert load_model(tmp_path, CPU).model.resize == Resize(16, "whole", "bilinear")
    with pytest.raises(InputError, match="another resample"):
        load_model(tmp_path, CPU, with_filter(shutil.copytree(tmp_path / "clip", tmp_path / "other"), "bicubic"))
    as_format_1(tmp_path)
    save_model(load_model(tmp_path, CPU), tmp_path / "again")
    assert load_model(tmp_path / "again", CPU).model.resize == Resize(16, "whole", "bicubic")


@pytest.mark.parametrize(("backbone", "size"), [("ViT-B/32", 160), ("ViT-B-16-SigLIP2-naflex/webli", None)])
def test_a_run_of_format_1_keeps_bicubic_and_the_size_that_it_really_had(backbone, size):
    folder = Path(__file__).parents[2] / "format_1/sweep"

    def read(name):
        stored = json.loads((folder / name).read_text())
        return stored | {"backbone": backbone, "pictures": {"size": 160}} if name == "config.json" else stored

    assert upgrade.run_file(folder, "spec.json", read)["config"]["pictures"] == {
        "size": size,
        "resample": "bicubic",
        "precision": "float32",
    }


@torch.no_grad()
def test_naflex_takes_the_size_that_is_asked_for(tmp_path, dataset, monkeypatch):
    create, small = timm.create_model, {"embed_dim": 32, "depth": 1, "num_heads": 2}
    monkeypatch.setattr(timm, "create_model", lambda *name, **options: create(*name, **options | small))
    config = open_clip.get_model_config("ViT-B-16-SigLIP2-naflex") | {"embed_dim": 32}
    config["vision_cfg"]["image_size"] = 64
    config["text_cfg"] |= {"vocab_size": 8, "width": 16, "heads": 2, "layers": 1}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    reference = open_clip.CustomTextCLIP(**{key: config[key] for key in config.keys() - {"custom_text"}}).eval()
    save_file(reference.state_dict(), tmp_path / "open_clip_model.safetensors")

    own, model = (small_model(str(tmp_path), dataset, PROBE | {"pictures.size": size}) for size in (None, 32))
    assert (own.resize.size, model.resize.size) == (64, 32)
    expected = reference.encode_image(torch.tensor(network_input(model))[None].float())
    pictures = torch.tensor(np.asarray(model.resize.apply(PICTURE))).permute(2, 0, 1)[None]
    torch.testing.assert_close(model.extractor.encode(pictures), expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="multiple of 16"):
        small_model(str(tmp_path), dataset, PROBE | {"pictures.size": 40})

    save_model(SavedModel(own, {}), tmp_path / "model")
    as_format_1(tmp_path / "model", size=32)  # which that format ignored
    assert load_model(tmp_path / "model", CPU).model.resize.size == 64
