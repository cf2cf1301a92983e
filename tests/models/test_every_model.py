"""Every built-in model, and the manual's, pass the shipped suite. `training/test_update.py` trains on two workers."""

import pytest

from czsl_models.core.model_config import MODELS
from czsl_models.testing import ModelSuite
from tests.own_model import composer, variant_of_eva

QUICK, LONGER = {"train.learning_rate": 0.03}, {"epochs": 24}


class OnSiglip:
    @pytest.fixture
    def backbone(self, siglip):
        return siglip


def suite(model, settings, *bases, learns=True):
    return type("Suite", (*bases, ModelSuite), {"model": model, "settings": settings, "learns": learns})


EVA = {"model.rank": 4, "model.token_dropout": 0.1}
BRANCHED = {"model.rank": 4, "model.token_dropout": 0, "model.branch_dropout": 0.1}
TROIKA = BRANCHED | {"model.traction_layers": 2, "model.score_form": "probability"}
CAMS = BRANCHED | {"model.latents": 4, "model.global_weight": 0.3}
CSP = QUICK | {"model.token_dropout": 0.1}

TestEva, TestEvaOnSiglip = suite("eva", EVA), suite("eva", EVA, OnSiglip)
TestTroika, TestTroikaOnSiglip = suite("troika", TROIKA), suite("troika", TROIKA | LONGER, OnSiglip)
TestCams, TestCamsOnSiglip = suite("cams", CAMS), suite("cams", CAMS | LONGER, OnSiglip)
TestTroikaWithItsOwnScore = suite("troika", {"model.rank": 4, "model.token_dropout": 0.1} | LONGER)
TestCamsWithItsOwnScore = suite("cams", {"model.rank": 4, "model.token_dropout": 0.1} | LONGER)
TestDfsp = suite("dfsp", {})
TestScen = suite("scen", {})
TestEvaWithMiddleBlocks = suite("eva", EVA | {"model.middle_blocks": 5, "model.image_blocks": 1}, OnSiglip)
TestStack, TestStackOnSiglip = suite("stack", {}), suite("stack", {"model.text": "names"}, OnSiglip)
TestGda, TestGdaOnSiglip = suite("gda", {}), suite("gda", {}, OnSiglip)
TestZeroShot = suite("zero-shot", {}, learns=False)
TestZeroShotOnSiglip = suite("zero-shot", {}, OnSiglip, learns=False)
TestCsp, TestCspOnSiglip = suite("csp", CSP), suite("csp", CSP, OnSiglip)
TestProbe = suite("probe", QUICK)
TestTheManualsModel = suite(composer(), QUICK)
TestTheManualsVariantOfEva = suite(variant_of_eva(), EVA)


def test_no_built_in_model_is_left_out():
    assert {each.model for name, each in globals().items() if name.startswith("Test")} >= MODELS.keys()
