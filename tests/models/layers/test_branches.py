import pytest
import torch

from czsl_models.errors import InputError
from tests.models.by_hand import batch_of
from tests.small import shake, small_model


@pytest.mark.parametrize("kind", ["clip", "siglip"])
@torch.no_grad()
def test_new_adapters_leave_the_backbones_own_feature(request, dataset, kind):
    model = small_model(request.getfixturevalue(kind), dataset, {"model": {"name": "troika"}})
    pictures = batch_of(model, dataset).inputs
    features = model.embed(pictures)
    assert features.shape[1] == 1 + 4  # and the patches
    torch.testing.assert_close(features[:, 0], model.backbone.extractor.encode(pictures))


@pytest.mark.parametrize("name", ["troika", "cams"])
@torch.no_grad()
def test_new_words_leave_the_known_pairs_prompts(make_model, name):
    model = shake(make_model({"model": {"name": name}}))
    wider = model.with_names(["mauve"], ["waves"]).embed_pairs([(1, 2), (3, 3)]).texts
    torch.testing.assert_close(wider.pairs[:1], model.embed_pairs([(1, 2)]).texts.pairs)
    assert len(wider.states) == len(wider.objects) == 4


@pytest.mark.parametrize("name", ["troika", "cams", "dfsp", "eva"])
def test_a_backbone_with_no_text_tower_is_refused_with_one_that_has(dataset, name):
    with pytest.raises(InputError, match=f"{name} needs a text tower.*--backbone dinov2-gpt2"):
        small_model("resnet18.a1_in1k", dataset, {"model": {"name": name}})
