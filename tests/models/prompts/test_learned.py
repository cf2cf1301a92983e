import open_clip
import pytest
import torch

from czsl_models.backbones.load import load_backbone
from czsl_models.data.dataset import Vocabulary
from czsl_models.errors import InputError
from czsl_models.prompts.learned import SoftPrompts
from tests.small import CPU

VOCABULARY = Vocabulary(("Faux_Fur", "..."), ("Boots.Mid-Calf",), ((0, 0),))


def test_a_name_starts_at_the_mean_of_its_spoken_word_pieces(clip):
    backbone = load_backbone(clip, None, CPU)
    prompts = SoftPrompts(backbone, VOCABULARY, "a photo of", dropout=0)
    for token, words in (
        (prompts.states[0], "faux fur"),
        (prompts.objects[0], "boots mid-calf"),
        (prompts.states[1], "..."),
    ):
        torch.testing.assert_close(token, backbone.text.words[open_clip.SimpleTokenizer().encode(words)].mean(0))


def test_the_three_kinds_of_prompt_share_their_prefix_and_tokens(clip):
    prompts = SoftPrompts(load_backbone(clip, None, CPU), VOCABULARY, "a photo of", dropout=0)
    assert prompts.of_pairs([(1, 0)]) == [(0, 2, 3, 4, 6, 7, 1)]
    assert prompts.of_states() == [(0, 2, 3, 4, 5, 1), (0, 2, 3, 4, 6, 1)]
    assert prompts.of_objects() == [(0, 2, 3, 4, 7, 1)]


def test_dropout_touches_only_the_names_and_only_in_training(clip):
    prompts = SoftPrompts(load_backbone(clip, None, CPU), VOCABULARY, "a photo of", dropout=0.5)
    torch.manual_seed(0)
    assert (prompts.train().table() == 0).any(1).tolist() == [False] * 5 + [True] * 3
    assert (prompts.eval().table() != 0).all()


def test_a_prefix_longer_than_the_context_is_refused(clip):
    with pytest.raises(InputError, match=r"Shorten --model\.prefix"):
        SoftPrompts(load_backbone(clip, None, CPU), VOCABULARY, "a " * 13, dropout=0)
