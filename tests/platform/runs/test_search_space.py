import pytest

from czsl_models import Choice, Range
from czsl_models.core.settings import Settings
from czsl_models.errors import InputError
from czsl_models.eva import EvaConfig
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.search_space import as_texts, corner_settings, resolve_space
from czsl_platform.search.optuna_search import OptunaSearch
from tests.platform.commands import run_spec

SETTINGS = Settings(model=EvaConfig())
TEXTS = [
    "epochs=2:9",
    "train.learning-rate=1e-4:1e-3:log",
    "model.expert_gelu=true,False",
    "pictures.size=None,84",
    "backbone=hf-hub:a/b,c/d",
]


def test_any_setting_can_be_searched_in_its_own_type(tmp_path):
    space = resolve_space(SETTINGS, {"model.fusion_weight": Range(0, 1)}, (), TEXTS)
    assert space["backbone"] == Choice("hf-hub:a/b", "c/d")
    assert space["pictures.size"] == Choice(None, 84)
    RunFolder(tmp_path).scratch.mkdir()
    study = OptunaSearch(run_spec(search=as_texts(space, SETTINGS)), RunFolder(tmp_path))
    study.restore([])
    first, *others = (study.ask().params for _ in range(6))
    assert (first["epochs"], first["model.fusion_weight"], first["model.expert_gelu"]) == (3, 0.5, False)
    assert all(0 < params["model.fusion_weight"] < 1 and type(params["epochs"]) is int for params in others)
    assert all(SETTINGS.replace(params).flat().items() >= params.items() for params in others)


def test_a_stored_space_reads_back_the_same():
    space = resolve_space(SETTINGS, SETTINGS.model.search_space(), (), TEXTS)
    assert resolve_space(SETTINGS, {}, (), as_texts(space, SETTINGS)) == space


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (("a photo", "[x]"), "a photo,[x]"),
        (("a photo, showing", "é"), '["a photo, showing", "é"]'),
        (("",), '[""]'),
        (('["a"]',), r'["[\"a\"]"]'),
    ],
)
def test_any_text_in_a_choice_reads_back_the_same(values, text):
    space = {"model.prefix": Choice(*values)}
    assert as_texts(space, SETTINGS) == (f"model.prefix={text}",)
    assert resolve_space(SETTINGS, {}, (), as_texts(space, SETTINGS)) == space


def test_a_given_setting_is_fixed_unless_it_is_searched_by_name():
    space = resolve_space(SETTINGS, SETTINGS.model.search_space(), {"model.rank", "model.top_k"}, ["model.top_k=1,2"])
    assert "model.rank" not in space
    assert space["model.top_k"] == Choice(1, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model.rnak=1,2", "Did you mean model.rank"),
        ("model.rank", "must be KEY="),
        ("model.top_k=2,16", "model.top_k=2,16 reaches a wrong value.*only 8 routed experts"),
        ("model.routed_experts=2,8", "can reach model.top_k=4 with model.routed_experts=2"),
        ("model.rank=1.5:4", "valid integer"),
        ("model.rank=a:b", "two numbers"),
        ("model.rank=8:4", "must rise"),
        ("model.fusion_weight=0:1:log", "above 0"),
        ("model.adapters=0:1", "true,false"),
    ],
)
def test_a_space_that_cannot_work_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        resolve_space(SETTINGS, SETTINGS.model.search_space(), (), [text])


def test_only_backbones_that_a_trial_can_have_are_checked():
    space = resolve_space(SETTINGS, SETTINGS.model.search_space(), (), ["backbone=a/b,c/d"])
    assert {settings.backbone for settings in corner_settings(SETTINGS, space)} == {"a/b", "c/d"}
    assert list(corner_settings(SETTINGS, {})) == [SETTINGS]
