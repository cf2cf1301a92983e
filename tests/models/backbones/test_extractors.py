import pytest
import timm
import torch
from safetensors.torch import load_file
from torchvision.transforms.v2.functional import normalize

from czsl_models.backbones.extractors import load_extractor
from czsl_models.backbones.hub import fetch
from czsl_models.errors import InputError
from tests.small import CPU


@torch.no_grad()
def test_resnet_18_gives_the_pretrained_networks_pooled_features():
    extractor = load_extractor("resnet18.a1_in1k", None, CPU)
    assert (extractor.width, extractor.info.size) == (512, 224)
    reference = timm.create_model("resnet18").eval()
    reference.load_state_dict(load_file(fetch("timm/resnet18.a1_in1k", "model.safetensors")))
    pictures = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    expected = reference.forward_features(normalize(pictures / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    torch.testing.assert_close(extractor.encode(pictures), expected.mean((2, 3)))


def test_every_loader_names_the_architecture(clip, siglip):
    names = "resnet18.a1_in1k", "dinov2-gpt2", clip, siglip
    assert all(load_extractor(name, None, CPU).info.is_loaded_by_czsl for name in names)


def test_a_name_that_timm_lacks_gets_the_near_ones():
    with pytest.raises(InputError, match=r"Did you mean resnet18\.a1_in1k"):
        load_extractor("resnet18.a1_in1", None, CPU)
