import subprocess
import sys

import pytest
import torch

from czsl_models.baselines.probe import Probe
from czsl_models.core.model_config import register_model
from czsl_models.errors import InputError
from czsl_models.extend import Model, ModelConfig
from tests.models.by_hand import batch_of
from tests.own_model import PARTS, SOURCE, SUITE, defined, variant_of_eva
from tests.small import shake


class Unfinished(Model):
    config_class = ModelConfig


class WithoutBackbone(Probe):
    config_class = ModelConfig
    __init__ = Model.__init__


@pytest.mark.parametrize(
    ("name", "message"), [("Unfinished", "must define embed, "), ("WithoutBackbone", "backbone_info")]
)
def test_an_incomplete_model_is_told_what_it_lacks(make_model, name, message):
    with pytest.raises(InputError, match=message):
        make_model({"model": {"name": f"{__name__}:{name}"}})


def test_a_default_in_an_unknown_section_is_named(make_model):
    with pytest.raises(InputError, match="no key 'trian'"):
        make_model({"trian.learning_rate": 1})


def test_the_manuals_variant_adds_its_loss_to_evas(make_model, dataset):
    eva = make_model({"model": {"name": "eva"}})
    variant = make_model({"model": {"name": register_model(variant_of_eva()), "margin_weight": 2}})
    losses, more = (model(batch_of(model, dataset)) for model in (eva, variant))
    assert more.keys() - losses.keys() == {"margin"}
    assert more["margin"] > 0
    torch.testing.assert_close(more["loss"], losses["loss"] + 2 * more["margin"])


@pytest.mark.parametrize("shared", [0, 1])
def test_the_manuals_router_and_experts_are_trained_in_both_towers(make_model, dataset, shared):
    name = register_model(defined(PARTS, "MyEva"))
    model = shake(make_model({"model": {"name": name, "shared_experts": shared}}))
    model(batch_of(model, dataset))["loss"].backward()
    for adapter in (*model.image_adapters, *model.text_adapters):
        assert adapter.routed.scales.grad.any()
        assert adapter.router.grad.any()
        assert (adapter.route(torch.randn(5, adapter.router.shape[1]))[1].sum(1) != 1).all()


@pytest.mark.slow
def test_the_shipped_suite_fails_a_model_that_only_learns_the_seen_pairs(tmp_path):
    """Run as an author would. Its pairs have vectors of their own, which share nothing."""
    by_heart = SOURCE.replace("self.states[states] + self.objects[objects]", "self.pairs[states, objects]").replace(
        "        self.project =", "        self.pairs = nn.Parameter(torch.randn(4, 4, 64))\n        self.project ="
    )
    (tmp_path / "my_model.py").write_text(by_heart)
    (tmp_path / "test_mine.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-k", "gains or reloads"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in output
    assert ">           assert after.unseen" in output
