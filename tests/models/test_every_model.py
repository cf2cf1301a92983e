"""Every built-in model, and the manual's, pass the shipped suite. `training/test_update.py` trains on two workers."""

import pytest

from czsl_models.core.model_config import MODELS
from czsl_models.data.config import DataConfig
from czsl_models.data.load import load_dataset
from czsl_models.testing import ModelSuite
from czsl_models.testing.stand_ins import save_pictures
from czsl_models.testing.suite import UNSEEN
from tests.own_model import composer, variant_of_eva
from tests.small import kept_loaded

QUICK, LONGER = {"train.learning_rate": 0.03}, {"epochs": 24}


@pytest.fixture(scope="module")
def shared_task(siglip, tmp_path_factory):
    """The suite's pictures, drawn once."""
    pictures = save_pictures(tmp_path_factory.mktemp("data"), 4, UNSEEN, easy=True)
    with kept_loaded(siglip):
        yield load_dataset(DataConfig(data=str(pictures)))


class OnClip(ModelSuite):
    """`test_extend.py` runs the suite with its own fixtures."""

    @pytest.fixture
    def backbone(self, clip):
        return clip

    @pytest.fixture
    def task(self, shared_task):
        return shared_task


class OnSiglip(OnClip):
    @pytest.fixture
    def backbone(self, siglip):
        return siglip


def suite(model, settings, base=OnClip, learns=True):
    return type("Suite", (base,), {"model": model, "settings": settings, "learns": learns})


EVA = {"model.rank": 4, "model.token_dropout": 0.1}
BRANCHED = {"model.rank": 4, "model.token_dropout": 0, "model.branch_dropout": 0.1}
TROIKA = BRANCHED | {"model.traction_layers": 2, "model.score_form": "probability"}
CAMS = BRANCHED | {"model.latents": 4, "model.global_weight": 0.3}
CSP = QUICK | {"model.token_dropout": 0.1}

TestEva, TestEvaOnSiglip = suite("eva", EVA), suite("eva", EVA, OnSiglip)
TestTroika = suite("troika", {"model.rank": 4, "model.token_dropout": 0.1} | LONGER)
TestCams = suite("cams", {"model.rank": 4, "model.token_dropout": 0.1} | LONGER)
TestTroikaWithAnotherScoreOnSiglip = suite("troika", TROIKA | LONGER, OnSiglip)
TestCamsWithAnotherScoreOnSiglip = suite("cams", CAMS | LONGER, OnSiglip)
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
    assert {tests.model for name, tests in globals().items() if name.startswith("Test")} >= MODELS.keys()
