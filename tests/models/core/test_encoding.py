import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from czsl_models.core.encoding import FEATURES, PICTURES, Encoder, FrozenPass, Output
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model import encoder_of
from czsl_models.core.precision import LEAST_COSINE
from czsl_models.data.images import read_picture
from czsl_models.errors import InputError
from tests.small import encoded_pictures, small_model

pytestmark = pytest.mark.usefixtures("empty_cache")

MEANS, TOKENS, MIRRORED = Output("token moments", 1), Output("tokens", 1), Output("tokens", 1, mirrored=True)


@pytest.fixture(params=["clip", "siglip"])
def model(request, dataset):
    return small_model(request.getfixturevalue(request.param), dataset, {"train.precision": "auto"})


def plain_pictures(model, split):
    return as_tensor(np.stack([model.resize.apply(read_picture(path)) for path in split.paths]))


def test_one_pass_gives_every_output_as_the_plain_tower_does(model, dataset):
    split, encoder, tower = dataset.splits["val"], encoder_of(model), model.backbone.image
    pictures = plain_pictures(model, split)
    expected = {
        PICTURES: pictures,
        FEATURES: model.backbone.extractor.encode(pictures),
        TOKENS: (tokens := tower.beneath(1, pictures)),
        MEANS: torch.cat(torch.std_mean(F.layer_norm(tokens, tokens.shape[2:]), 1, correction=0)[::-1], 1),
        MIRRORED: tower.beneath(1, pictures.flip(-1)),
    }
    with encoded_pictures() as count:
        encoder.fill(encoder.encoding.lacking((split, output) for output in expected))
        for output, values in expected.items():
            torch.testing.assert_close(as_tensor(encoder.read(split, output)), values)
    assert count() == 2 * len(split)


def test_no_block_above_the_last_output_runs(model, dataset):
    ran = []
    with model.backbone.image.blocks[1].ln_2.register_forward_hook(lambda *_: ran.append(1)):
        encoder_of(model).read(dataset.splits["val"], TOKENS)
    assert not ran


def test_a_changed_picture_is_never_served_stale(make_model, dataset, tmp_path):
    split = dataset.splits["val"]
    changed = replace(split, paths=(shutil.copy(split.paths[1], tmp_path / "1.png"), *split.paths[1:]))
    with pytest.raises(InputError, match="changed since"):
        make_model().inputs(changed)


@pytest.fixture
def _wide(monkeypatch):
    monkeypatch.setattr("czsl_models.backbones.towers.WIDE", 0)


@pytest.fixture
def _with_bfloat16(monkeypatch, _wide):
    monkeypatch.setattr("czsl_models.core.precision._cpu_has_bfloat16", lambda: True)


@pytest.mark.usefixtures("_with_bfloat16")
def test_half_precision_is_near_float32_and_has_rows_of_its_own(model, dataset):
    split = dataset.splits["val"]
    rounded = as_tensor(encoder_of(model).read(split, FEATURES))
    for setting in ("pictures.precision", "train.precision"):
        exact = encoder_of(model.with_settings(model.settings.replace({setting: "float32"}))).read(split, FEATURES)
        torch.testing.assert_close(as_tensor(exact), model.backbone.extractor.encode(plain_pictures(model, split)))
    assert F.cosine_similarity(rounded, as_tensor(exact)).min() >= LEAST_COSINE
    assert (rounded - as_tensor(exact)).abs().max() > 1e-4


@pytest.mark.usefixtures("_with_bfloat16")
@pytest.mark.parametrize("noise", [1.0, np.nan])
def test_a_network_that_half_precision_changes_too_much_gets_float32(model, dataset, noise):
    def encode(pictures):
        return torch.ones(len(pictures), 2) + torch.tensor([0, noise if torch.is_autocast_enabled("cpu") else 0])

    extractor = replace(model.backbone.extractor, encode=encode, walk=None, block_widths=())
    assert (np.asarray(Encoder(encoder_of(model).encoding, extractor).read(dataset.splits["val"], FEATURES)) == 1).all()


@pytest.fixture
def pictures():
    return torch.randint(256, (5, 3, 16, 16), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def test_a_precision_that_the_machine_lacks_becomes_float32(model, monkeypatch):
    extractor = model.backbone.extractor
    for has_bfloat16, chosen in ((True, torch.bfloat16), (False, torch.float32)):
        monkeypatch.setattr("czsl_models.core.precision._cpu_has_bfloat16", lambda has=has_bfloat16: has)
        assert FrozenPass.nearest(extractor, torch.bfloat16, False).dtype == chosen
        assert FrozenPass.nearest(extractor, torch.float16, False).dtype == torch.float32


@pytest.mark.usefixtures("_wide")
def test_a_macs_gpu_gets_a_copy_of_the_tower_in_half_precision(model, pictures, monkeypatch):
    """The CPU stands in for it."""
    monkeypatch.setattr("czsl_models.core.encoding.MPS", torch.device("cpu"))
    extractor = model.backbone.extractor
    frozen = FrozenPass.fastest(extractor, may_use_mps=True)
    assert (frozen.dtype, frozen.extractor is extractor) == (torch.float16, False)
    with model.backbone.image.stem.register_forward_hook(lambda *_: pytest.fail("the original ran")):
        features = frozen.joined([FEATURES], pictures)
    assert F.cosine_similarity(features, extractor.encode(pictures)).min() >= LEAST_COSINE


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="it needs an MPS that fails")
@pytest.mark.parametrize("is_inexact", [False, True])
@pytest.mark.usefixtures("_wide")
def test_a_macs_gpu_that_fails_or_is_inexact_is_left_out(model, caplog, is_inexact):
    extractor = model.backbone.extractor
    if is_inexact:
        other = replace(extractor, encode=lambda pictures: -extractor.encode(pictures), walk=None, block_widths=())
        extractor = replace(extractor, copy_to=lambda _: other)
    assert FrozenPass.fastest(extractor, may_use_mps=True).extractor is extractor
    assert "the Mac's GPU is not used" in caplog.text
