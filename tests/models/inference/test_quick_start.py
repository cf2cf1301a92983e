"""What a prediction loads, and the precision in which it runs."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import czsl_models
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model import PROMPT_FEATURES, embed_inputs, tensors_to_save
from czsl_models.core.settings import Settings
from czsl_models.data.config import TableConfig
from czsl_models.data.load import load_table
from czsl_models.saved.model import SavedModel, load_model, save_model
from czsl_models.saved.tagging_results import NO_SHOTS
from czsl_models.tagging.shipping import final_rules, ship
from tests.small import CPU, small_model

SLOW_IMPORTS = ["joblib", "open_clip", "pandas", "scipy", "sympy", "timm", "transformers"]


@pytest.fixture(params=["pairs", "names"])
def stack(request, siglip, dataset):
    model = small_model(siglip, dataset, {"model": {"name": "stack", "text": request.param}})
    model.prepare(dataset.splits["train"])
    return SavedModel(model, {"closed": 0, "open": 0})


@pytest.mark.parametrize("stack", ["pairs"], indirect=True)
def test_the_command_labels_a_picture_without_a_text_tower_or_a_slow_import(stack, data, tmp_path):
    save_model(stack, tmp_path)
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({SLOW_IMPORTS})); import czsl_platform;"
        "import czsl_models.backbones.towers as towers; del towers.Towers.text;"
        "sys.exit(czsl_platform.main())"
    )
    subprocess.run([sys.executable, "-c", code, "predict", tmp_path, data / "1.png", "--device", "cpu"], check=True)


def test_a_model_that_lacks_its_prompts_features_predicts_the_same(stack, data, tmp_path):
    assert PROMPT_FEATURES in tensors_to_save(stack.model)
    save_model(stack, tmp_path / "with")
    stack.model.prompt_features = None
    save_model(stack, tmp_path / "without")
    predictors = [czsl_models.load(tmp_path / name, device="cpu") for name in ("with", "without")]
    for candidates in (None, [("red", "bars"), ("pink", "bars")]):
        first, second = (predictor.predict([data / "1.png"], 9, candidates) for predictor in predictors)
        assert first == second


@pytest.fixture
def has_bfloat16(monkeypatch, empty_cache):
    monkeypatch.setattr("czsl_models.backbones.towers.WIDE", 0)
    return lambda has: monkeypatch.setattr("czsl_models.core.precision._cpu_has_bfloat16", lambda: has)


@pytest.mark.parametrize("model", [{"name": "stack"}, {"name": "eva", "rank": 4, "image_blocks": 1}], ids=str)
def test_a_tagger_predicts_in_the_precision_of_its_fit_where_the_machine_has_it(
    model, siglip, data, tmp_path, has_bfloat16
):
    has_bfloat16(True)
    table = load_table(TableConfig(data=str(data)))
    settings = Settings.parse({"model": model, "backbone": siglip, "epochs": 1})
    rules = final_rules(table, None, NO_SHOTS, {})
    saved, folder = ship(settings, table, rules, CPU), tmp_path / "model"
    save_model(saved, folder)
    assert json.loads((folder / "model.json").read_bytes())["precision"] == "bfloat16"

    def in_store(model):
        with torch.no_grad():
            features = embed_inputs(model, as_tensor(model.inputs(table.pictures)))
        return F.normalize(model.pooled(features)).numpy()

    paths = table.pictures.paths
    contents = [path.read_bytes() for path in paths]  # which are never looked up in the store

    def predicted(pictures=contents):
        return czsl_models.load(folder, device="cpu").embed(pictures)

    rounded = in_store(saved.model)
    exact = in_store(saved.model.with_settings(saved.model.settings.replace({"pictures.precision": "float32"})))
    assert np.abs(rounded - exact).mean() > 1e-4
    for pictures in (contents, paths):
        assert np.abs(predicted(pictures) - rounded).mean() < 1e-5
    has_bfloat16(False)
    np.testing.assert_allclose(predicted(), exact, atol=1e-5)

    has_bfloat16(True)  # a model that records no precision, as before format 5, stays in float32
    save_model(replace(saved, precision="auto"), folder)
    save_model(load_model(folder, CPU), folder)
    for pictures in (contents, paths):
        np.testing.assert_allclose(predicted(pictures), exact, atol=1e-5)
