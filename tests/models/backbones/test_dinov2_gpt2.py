"""These tests download the real weights, about 440 MB, once."""

from dataclasses import replace

import pytest
import torch

from czsl_models.backbones.load import load_backbone
from czsl_models.core.model import build_model
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_models.errors import InputError
from czsl_models.eva import EvaConfig
from czsl_models.prompts.encoder import PrefixTree
from czsl_models.saved.model import load_model
from czsl_models.training.loop import Reporter, train, validate
from tests.small import CPU

# What `transformers` 5.27 gives for the inputs below: Dinov2Model's pooled output, and GPT2Model's last hidden state.
DINOV2_FEATURES = [-0.6403, 0.0002, 2.834, -0.8362, -1.6455, -1.1299, -0.5079, 1.0036]
GPT2_TOKENS = (50256, 257, 4590, 286, 16577, 24240, 13)
GPT2_FEATURES = [0.3287, 0.0513, -0.1852, -0.3586, -0.573, -0.9836, -0.3529, 0.1148]


@pytest.fixture(scope="module")
def backbone():
    return load_backbone("dinov2-gpt2", None, CPU)


@torch.no_grad()
def test_the_image_tower_is_dinov2(backbone):
    picture = (torch.arange(3 * 84 * 84) * 7 % 256).to(torch.uint8).view(1, 3, 84, 84)
    features = backbone.image.project(backbone.image(picture).output[0, 0])
    assert features[::48].tolist() == pytest.approx(DINOV2_FEATURES, abs=1e-3)


@torch.no_grad()
def test_the_text_tower_is_gpt2(backbone):
    tokenizer = backbone.tokenizer
    prompt = (tokenizer.start, *tokenizer.encode("a photo of"), *tokenizer.encode("dried tomato"), tokenizer.end)
    assert prompt == GPT2_TOKENS
    (features,) = PrefixTree.pack([prompt], CPU).encode(backbone.text, backbone.text.words)
    assert features[::96].tolist() == pytest.approx(GPT2_FEATURES, abs=1e-3)


def test_a_size_that_the_patches_do_not_fill_is_refused():
    with pytest.raises(InputError, match="multiple of 14"):
        load_backbone("dinov2-gpt2", 100, CPU)


@pytest.mark.slow
@pytest.mark.usefixtures("backbone")
def test_the_papers_settings_improve_on_the_aligned_backbone_and_are_saved_with_the_alignment(tmp_path):
    """One epoch is enough to tell: with unscaled image adapters, the model is at chance after it."""
    demo = load_dataset(DataConfig())
    pictures, val = demo.splits["train"], demo.splits["val"]
    val = replace(val, paths=val.paths[::2], digests=val.digests[::2], labels=val.labels[::2], groups=())
    model = build_model(Settings(backbone="dinov2-gpt2", epochs=1, model=EvaConfig()), demo.vocabulary, CPU)
    model.prepare(pictures)
    untrained = validate(model, val).auc_exact
    train(model, pictures, val, tmp_path, Reporter())
    trained = validate(model, val).auc_exact  # in float32, which the loop's own validation may not be
    assert 25 < untrained < trained - 10
    assert validate(load_model(tmp_path, CPU).model, val).auc_exact == trained
