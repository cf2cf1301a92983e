import open_clip
import pytest
import torch

from czsl_models.errors import InputError
from czsl_models.training.loop import Reporter, train


@torch.no_grad()
def test_zero_shot_reads_the_full_text_as_open_clip_does(make_model, clip):
    model = make_model({"model": {"name": "zero-shot"}})
    texts = ["boots mid-calf", "x y " * 20]
    tokens = open_clip.tokenize([f"a photo of {text}" for text in (*texts, "red dots")], 16)
    expected = open_clip.create_model(clip).encode_text(tokens)
    torch.testing.assert_close(torch.cat([model.encode_words(texts), model.encode_pairs([(2, 1)])]), expected)


def test_csp_trains_the_names_and_not_the_prefix(make_model, dataset, tmp_path):
    model = make_model({"model": {"name": "csp"}, "epochs": 1})
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter())
    moved = {name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])}
    assert moved == {"prompts.states", "prompts.objects"}


@torch.no_grad()
def test_zero_shot_takes_a_prefix_that_leaves_room_for_the_names(make_model, clip):
    model = make_model({"model": {"name": "zero-shot", "prefix": "a drawing of"}})
    expected = open_clip.create_model(clip).encode_text(open_clip.tokenize(["a drawing of red dots"], 16))
    torch.testing.assert_close(model.encode_pairs([(2, 1)]), expected)
    with pytest.raises(InputError, match=r"Shorten --model\.prefix"):
        make_model({"model": {"name": "zero-shot", "prefix": "very " * 13}})
