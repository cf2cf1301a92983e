"""Every built-in model, and the manual's, pass the shipped suite. `training/test_update.py` trains on two workers."""

import pytest

from czsl_models.core.model_config import MODELS
from czsl_models.testing import ModelSuite
from tests.own_model import composer, variant_of_eva

QUICK = {"train.learning_rate": 0.03}


class OnSiglip:
    @pytest.fixture
    def backbone(self, siglip):
        return siglip


def suite(model, settings, *bases, learns=True):
    return type("Suite", (*bases, ModelSuite), {"model": model, "settings": settings, "learns": learns})


EVA = {"model.rank": 4, "model.token_dropout": 0.1}
TROIKA = {"model.rank": 4, "model.traction_layers": 2}
CAMS = {"model.rank": 4, "model.latents": 4}
CSP = QUICK | {"model.token_dropout": 0.1}

TestEva, TestEvaOnSiglip = suite("eva", EVA), suite("eva", EVA, OnSiglip)
TestTroika, TestTroikaOnSiglip = suite("troika", TROIKA), suite("troika", TROIKA, OnSiglip)
TestCams, TestCamsOnSiglip = suite("cams", CAMS), suite("cams", CAMS, OnSiglip)
TestDfsp = suite("dfsp", {})
TestScen = suite("scen", {})
TestGda, TestGdaOnSiglip = suite("gda", {}), suite("gda", {}, OnSiglip)
TestZeroShot = suite("zero-shot", {}, learns=False)
TestZeroShotOnSiglip = suite("zero-shot", {}, OnSiglip, learns=False)
TestCsp, TestCspOnSiglip = suite("csp", CSP), suite("csp", CSP, OnSiglip)
TestProbe = suite("probe", QUICK)
TestTheManualsModel = suite(composer(), QUICK)
TestTheManualsVariantOfEva = suite(variant_of_eva(), EVA)


def test_no_built_in_model_is_left_out():
    assert {each.model for name, each in globals().items() if name.startswith("Test")} >= MODELS.keys()
