"""OpenAI's CLIP ViT-B/32 against open_clip. These tests download its real weights, 605 MB, once."""

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from czsl_models.backbones.hub import fetch
from czsl_models.backbones.load import load_backbone
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model import build_model
from czsl_models.core.model_config import CLIP
from czsl_models.core.settings import Settings
from czsl_models.data.readers.demo import render
from czsl_models.eva import EvaConfig
from czsl_models.training.batches import Batches
from czsl_models.training.update import Updater
from tests.small import CPU, small_model

ARCHITECTURE, TAG = CLIP.split("/")
ZERO_SHOT = {"model": {"name": "zero-shot", "prefix": "a picture of a"}, "pictures.crop": "center"}


@pytest.fixture(scope="module", autouse=True)
def backbone():
    repository = open_clip.get_pretrained_cfg(ARCHITECTURE, TAG)["hf_hub"].removesuffix("/")
    try:
        fetch(repository, "open_clip_model.safetensors")
    except ConnectionError:
        raise  # a hub that cannot be reached has not refused
    except OSError as refusal:
        pytest.skip(f"the hub refuses {CLIP}: {refusal}")
    return load_backbone(CLIP, None, CPU)


@pytest.fixture(scope="module")
def original():
    clip, _, prepare = open_clip.create_model_and_transforms(ARCHITECTURE, pretrained=TAG)
    return clip.eval(), prepare


@pytest.mark.parametrize("size", [(224, 224), (400, 300), (97, 150)])
@torch.no_grad()
def test_a_picture_gets_open_clips_pixels_and_feature(original, dataset, size):
    clip, prepare = original
    picture = render("striped", "star", np.random.default_rng(0)).resize(size, Image.Resampling.LANCZOS)
    model = small_model(CLIP, dataset, ZERO_SHOT)
    pixels = as_tensor(np.asarray(model.resize.apply(picture))[None])
    stem = model.backbone.image.stem
    torch.testing.assert_close((pixels / 255 - stem.mean) / stem.std, prepare(picture)[None], atol=1e-5, rtol=0)
    expected = clip.encode_image(prepare(picture)[None])
    torch.testing.assert_close(model.extractor.encode(pixels), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_prompts_get_open_clips_features_and_logit_scale(original, dataset):
    clip, _ = original
    model, names = small_model(CLIP, dataset, ZERO_SHOT), dataset.vocabulary
    texts = [f"a picture of a {names.states[state]} {names.objects[obj]}" for state, obj in names.grid()]
    expected = clip.encode_text(open_clip.tokenize(texts))
    torch.testing.assert_close(model.encode_pairs(names.grid()), expected, atol=1e-4, rtol=0)
    assert model.backbone.logit_scale == pytest.approx(100)


def test_the_whole_eva_lowers_its_loss_under_its_defaults(dataset):
    small = {"pictures.size": 64, "train.precision": "float32"}
    settings = Settings(backbone=CLIP, model=EvaConfig()).replace(EvaConfig.defaults | small)
    model = build_model(settings, dataset.vocabulary, CPU).train()
    assert len(model.image_adapters) == len(model.text_adapters) == 12
    passes = Batches(model, dataset.splits["train"]).passes(np.arange(0, 42, 3), epoch=1)
    updater = Updater(model, steps=6)
    losses = [updater.step(step, passes)["loss"].item() for step in range(6)]
    assert losses[-1] < 0.7 * losses[0]
