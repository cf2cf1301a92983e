"""These tests download the real weights, about 440 MB, once."""

import pytest
import torch
import transformers

from czsl_models.backbones.dinov2_gpt2 import IMAGE_REPO, TEXT_REPO
from czsl_models.backbones.load import load_backbone
from czsl_models.backbones.prefix_tree import PrefixTree
from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_models.errors import InputError
from czsl_models.eva import EvaConfig
from czsl_models.model import build_model
from czsl_models.saving import load_model
from czsl_models.settings import Settings
from czsl_models.training.loop import Reporter, train, validate
from tests.small import CPU


@pytest.fixture(scope="module")
def backbone():
    return load_backbone("dinov2-gpt2", None, CPU)


@torch.no_grad()
def test_the_image_tower_is_dinov2(backbone):
    tower = backbone.image
    pictures = torch.randint(256, (2, 3, 84, 84), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    expected = transformers.Dinov2Model.from_pretrained(IMAGE_REPO)((pictures / 255 - tower.mean) / tower.std)
    torch.testing.assert_close(tower.project(tower(pictures).output[:, 0]), expected.pooler_output, atol=1e-3, rtol=0)


@torch.no_grad()
def test_the_text_tower_is_gpt2(backbone):
    tokenizer = backbone.tokenizer
    prompt = (tokenizer.start, *tokenizer.encode("a photo of"), *tokenizer.encode("dried tomato"), tokenizer.end)
    assert (
        transformers.AutoTokenizer.from_pretrained(TEXT_REPO).decode(prompt) == "<|endoftext|> a photo of dried tomato."
    )
    expected = transformers.GPT2Model.from_pretrained(TEXT_REPO)(torch.tensor([prompt])).last_hidden_state[:, -1]
    actual = PrefixTree.pack([prompt], CPU).encode(backbone.text, backbone.text.words)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_a_size_that_the_patches_do_not_fill_is_refused():
    with pytest.raises(InputError, match="multiple of 14"):
        load_backbone("dinov2-gpt2", 100, CPU)


@pytest.mark.usefixtures("backbone")
def test_the_papers_settings_improve_on_the_aligned_backbone_and_are_saved_with_the_alignment(tmp_path):
    demo = load_dataset(DataConfig())
    pictures, val = demo.splits["train"], demo.splits["val"]
    model = build_model(Settings(backbone="dinov2-gpt2", epochs=2, model=EvaConfig()), demo.vocabulary, CPU)
    model.prepare(pictures)
    untrained = validate(model, val).auc_exact
    trained = max(epoch.val.auc_exact for epoch in train(model, pictures, val, tmp_path, Reporter()))
    assert 25 < untrained < trained - 10
    assert validate(load_model(tmp_path, CPU).model, val).auc_exact == trained
