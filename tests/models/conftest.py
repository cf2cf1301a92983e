import pytest


@pytest.fixture(scope="session")
def _loaded_clip(clip):
    """Models share a backbone while it is alive, so the tests need not each load it."""
    from czsl_models.backbones.load import load_backbone
    from tests.small import CPU

    return load_backbone(clip, None, CPU)


@pytest.fixture
def make_model(make_model, _loaded_clip):
    return make_model
