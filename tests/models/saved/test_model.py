import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from czsl_models.errors import InputError
from czsl_models.evaluation.scoring import Features
from czsl_models.saved.model import SavedModel, load_model, save_model
from czsl_models.testing.stand_ins import save_clip
from tests.damage import change_a_digit, delete, zero_the_end
from tests.small import CPU, shake


@pytest.fixture
def folder(make_model, tmp_path):
    save_model(SavedModel(shake(make_model()), {"closed": 0.5}), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("changes", [{"model.fusion_weight": 0.2}, {"model.top_k": 1, "model.shared_experts": 0}])
@torch.no_grad()
def test_a_saved_model_reloads_to_the_same_scores(make_model, dataset, tmp_path, changes):
    def scores(model):
        return model.score(Features(model, dataset.splits["test"])[:], model.embed_pairs(dataset.splits["test"].pairs))

    model = shake(make_model(changes))
    save_model(SavedModel(model, {"closed": 0.5, "open": 1.5}), tmp_path)
    saved = load_model(tmp_path, CPU)
    assert torch.equal(scores(saved.model), scores(model))
    assert not torch.equal(scores(make_model(changes)), scores(model))
    assert (saved.model.settings, saved.model.vocabulary) == (model.settings, model.vocabulary)
    assert saved.bias == {"closed": 0.5, "open": 1.5}


def test_only_the_trained_weights_are_saved(folder):
    assert sorted(path.name for path in folder.iterdir()) == ["model.json", "weights.safetensors"]
    parts = {name.split(".")[0] for name in load_file(folder / "weights.safetensors")}
    assert parts == {"image_adapters", "text_adapters", "prompts", "log_tau"}


def test_the_backbone_may_move_but_not_change(folder, clip, tmp_path):
    moved = shutil.copytree(clip.removeprefix("local-dir:"), tmp_path / "moved")
    assert load_model(folder, CPU, f"local-dir:{moved}").model.settings.backbone == f"local-dir:{moved}"
    with pytest.raises(InputError, match="another fingerprint"):
        load_model(folder, CPU, save_clip(tmp_path / "other", seed=1))


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_file_cut_short_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load_model(folder, CPU)


def test_a_newer_format_and_a_folder_that_is_no_model_are_told_apart(folder):
    (folder / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"has format 99.*Upgrade"):
        load_model(folder, CPU)
    with pytest.raises(InputError, match="not a saved model"):
        load_model(folder.parent, CPU)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"closed_pairs": null', '"closed_pairs": [[0, 3]]', "damaged"), ('"warmup"', '"future"', "by a newer czsl")],
)
def test_a_description_that_makes_no_sense_is_told_from_a_newer_one(folder, old, new, message):
    (folder / "model.json").write_text((folder / "model.json").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_model(folder, CPU)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.safetensors", zero_the_end),
        ("weights.safetensors", delete),
        ("model.json", change_a_digit),
        ("model.json", delete),
    ],
)
def test_a_file_that_is_not_as_it_was_saved_is_named(folder, name, damage):
    damage(folder / name)
    with pytest.raises(InputError, match=re.escape(f"{folder / name} is ")):
        load_model(folder, CPU)


def test_another_models_weights_are_refused(folder, make_model, tmp_path):
    save_model(SavedModel(make_model(), {"closed": 0.5}), tmp_path / "other")
    shutil.copy(tmp_path / "other/weights.safetensors", folder)
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        load_model(folder, CPU)


def test_a_description_may_be_laid_out_anew_and_name_a_moved_backbone(folder, clip, tmp_path):
    description = json.loads((folder / "model.json").read_text())
    description["config"]["backbone"] = f"local-dir:{shutil.copytree(clip.removeprefix('local-dir:'), tmp_path / 'b')}"
    (folder / "model.json").write_text(json.dumps(description, sort_keys=True))
    assert load_model(folder, CPU).bias == {"closed": 0.5}


def test_a_model_loads_from_a_path_that_is_not_utf8(folder):
    assert load_model(folder.rename(folder.with_name("caf\udce9")), CPU).bias == {"closed": 0.5}


def test_a_backbone_in_the_home_folder_is_named_without_that_folder(make_model, clip, tmp_path, monkeypatch):
    weights = Path(clip.removeprefix("local-dir:"))
    monkeypatch.setenv("HOME", str(weights.parent))
    save_model(SavedModel(make_model(), {}), tmp_path)
    assert str(weights.parent) not in (tmp_path / "model.json").read_text()
    assert load_model(tmp_path, CPU).model.settings.backbone == clip
