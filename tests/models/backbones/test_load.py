from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from torchvision.transforms.v2.functional import normalize

from czsl_models.backbones.hub import fetch
from czsl_models.backbones.load import load_extractor
from czsl_models.errors import InputError
from czsl_models.saved.model import SavedModel, load_model, save_model
from tests.small import CPU, shake, small_model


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


def test_timms_name_on_the_hub_is_the_same_network():
    assert load_extractor("timm/resnet18.a1_in1k", None, CPU) is load_extractor("resnet18.a1_in1k", None, CPU)


def test_a_timm_model_gets_the_filter_that_it_was_trained_with(hub_cache, tmp_path):
    (folder := tmp_path / "resnet").mkdir()
    save_file(timm.create_model("resnet18").state_dict(), folder / "model.safetensors")
    hub_cache("timm/resnet18.tv_in1k", folder)
    assert load_extractor("resnet18.tv_in1k", None, CPU).info.resample == "bilinear"


@pytest.mark.parametrize(("kind", "size"), [("Dinov2", 28), ("Dinov2", 48), ("Dinov2WithRegisters", 42)])
@torch.no_grad()
def test_dinov2_gives_the_features_of_transformers_at_any_size(hub_cache, tmp_path, dataset, kind, size):
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=42, patch_size=14
    )
    reference = shake(getattr(transformers, f"{kind}Model")(config)).eval()
    reference.save_pretrained(tmp_path / "dino")
    transformers.BitImageProcessor(image_mean=[0.4] * 3, image_std=[0.2] * 3).save_pretrained(tmp_path / "dino")
    hub_cache("someone/dino", tmp_path / "dino")
    model = small_model("someone/dino", dataset, {"model": {"name": "gda"}, "pictures.size": size})
    pictures = torch.randint(256, (2, 3, size, size), dtype=torch.uint8)
    torch.testing.assert_close(model.extractor.encode(pictures), reference((pictures / 255 - 0.4) / 0.2).pooler_output)
    save_model(SavedModel(model, {}), tmp_path / "model")
    assert load_model(tmp_path / "model", CPU, str(tmp_path / "dino")).model.resize.size == size


@pytest.mark.parametrize("name", ["someone/dino", "resnet18.a1_in1k"])
def test_a_model_that_needs_text_says_so_before_any_weights_are_fetched(hub_cache, tmp_path, dataset, name):
    transformers.Dinov2Config().save_pretrained(tmp_path / "dino")
    hub_cache("someone/dino", tmp_path / "dino")
    with pytest.raises(InputError, match=f"eva needs a text tower, and {name} has none. It serves stack"):
        small_model(name, dataset, {})


def test_a_folder_needs_no_prefix(clip, dataset, monkeypatch):
    folder = Path(clip.removeprefix("local-dir:"))
    monkeypatch.chdir(folder.parent)
    for name in (folder.name, f"./{folder.name}", str(folder)):
        assert small_model(name, dataset, {"model": {"name": "probe"}}).settings.backbone == clip
