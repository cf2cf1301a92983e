import os
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import czsl_models
from czsl_models import InputError
from czsl_models.core.model import seed_everything
from czsl_models.inference.prediction import Predictor
from czsl_models.io.environment import SET_ON_IMPORT
from czsl_models.saved.model import Filter, SavedModel, save_model
from tests.profiles import cut_out
from tests.small import UNSEEN, shake


@pytest.fixture
def predictor_with(make_model, tmp_path):
    def make(bias=0.0, changes=None, **rest):
        biases = dict.fromkeys(("closed", "open", "feasible"), bias)
        save_model(SavedModel(shake(make_model(changes)), biases, **rest), tmp_path)
        return czsl_models.load(str(tmp_path), device="cpu")

    return make


@pytest.fixture
def picture(data):
    return data / "1.png"


def pairs(predictions):
    return [(each.state, each.object) for each in predictions]


def test_a_path_bytes_and_an_image_get_the_same_falling_probabilities(predictor_with, picture):
    forms = [picture, str(picture), picture.read_bytes(), Image.open(picture).convert("RGBA")]
    predictor = predictor_with()
    first, *others = (predictor.predict([form], top=100)[0] for form in forms)
    assert others == [first] * 3
    chances = [each.probability for each in first]
    assert (len(chances), sum(chances)) == (9, pytest.approx(1))
    assert chances == sorted(chances, reverse=True)
    assert set(pairs(each for each in first if not each.seen)) == set(UNSEEN.values())


def test_arrays_and_tensors_are_read_as_their_file_is_singly_and_in_batches(predictor_with, picture, data):
    predictor, paths = predictor_with(), [picture, data / "2.png"]
    batch = np.stack([Image.open(path) for path in paths])
    channels_first = torch.tensor(batch).permute(0, 3, 1, 2)
    floats = (channels_first / 255).requires_grad_()
    opaque = np.pad(batch, [(0, 0)] * 3 + [(0, 1)], constant_values=255)
    forms = [batch, list(batch), batch / 255, opaque, torch.tensor(batch), channels_first, floats, np.array(paths)]
    assert [predictor.predict(form) for form in forms] == [predictor.predict(paths)] * len(forms)
    grey = Image.open(picture).convert("L")
    assert predictor.predict([np.asarray(grey)]) == predictor.predict([grey])
    assert len(predictor.predict(floats.bfloat16())) == 2


def test_a_white_cut_out_is_the_same_picture_in_every_form(predictor_with, tmp_path):
    predictor, picture = predictor_with(), cut_out("white")
    picture.save(path := tmp_path / "a.png")
    forms = [path, path.read_bytes(), picture, np.asarray(picture), np.asarray(picture.convert("LA"))]
    first, *others = (predictor.predict([form], np.int64(2)) for form in forms)
    assert others == [first] * 4
    assert first != predictor.predict([Image.new("RGB", picture.size, "white")], 2)


def test_a_candidate_in_another_spelling_is_the_trained_name(predictor_with, picture):
    predictor = predictor_with(changes={"model": {"name": "probe"}})
    spelled = predictor.predict([picture], 9, [("Red", "DOTS"), (" blue", "bars"), ("red", "dots")])
    assert spelled == predictor.predict([picture], 9, [("red", "dots"), ("blue", "bars")])


def test_the_saved_bias_and_threshold_are_used(predictor_with, picture):
    feasibility = torch.full((3, 3), torch.inf, dtype=torch.float64)
    feasibility[2, 0], feasibility[1, 1] = 0.1, 0.9  # red bars, and green dots
    predictor = predictor_with(bias=500, filter=Filter(feasibility, 0.5), closed_pairs=((2, 0),))
    (feasible,), (closed,) = (predictor.predict([picture], 9, world) for world in ("feasible", "closed"))
    assert (len(feasible), pairs(feasible)[0]) == (8, ("green", "dots"))
    assert (len(closed), pairs(closed)[0]) == (8, ("red", "bars"))
    assert set(pairs(predictor.predict([picture], 2, "open")[0])) == set(UNSEEN.values())


@pytest.mark.parametrize("name", ["eva", "csp", "zero-shot"])
def test_new_words_compete_and_leave_the_trained_ones_as_they_were(predictor_with, picture, name, caplog):
    predictor = predictor_with(changes={"model": {"name": name, **({"fusion_weight": 0} if name == "eva" else {})}})
    known = [("red", "dots"), ("blue", "bars")]
    before = {each.state: each.probability for each in predictor.predict([picture], 9, known)[0]}
    (found,) = predictor.predict([picture], 9, [*known, ("mauve", "dots"), ("pale", "café")])
    after = {each.state: each.probability for each in found}
    assert after["red"] / after["blue"] == pytest.approx(before["red"] / before["blue"], rel=1e-4)
    assert {each.state for each in found if not each.seen} == {"mauve", "pale"}
    assert len(set(after.values())) == 4
    assert "not trained on 'mauve', 'pale', 'café'" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": "a.png"}, "takes a list"),
        ({"images": ["nowhere.png"]}, "nowhere.png: the file is missing"),
        ({"images": [b"text"]}, "not in a known format"),
        ({"images": [3]}, "not a int"),
        ({"images": np.zeros((8, 8, 3), np.uint8)}, r"predict\(\[picture\]\)"),
        ({"images": np.zeros((8, 8), np.uint8)}, r"predict\(\[picture\]\)"),
        ({"images": torch.zeros(3, 8, 8)}, r"predict\(\[picture\]\)"),
        ({"images": torch.zeros(2, 3, 8, 3)}, "first or last"),
        ({"images": torch.full((2, 3, 8, 8), 255.0)}, "from 0 to 1"),
        ({"images": None}, "a list of pictures, not None"),
        *(({"top": top}, "a whole number of at least 1") for top in (0, 1.5, "2", None, True)),
        ({"candidates": 3}, "a world or a list"),
        ({"candidates": [3]}, "pairs of names, not 3"),
        ({"candidates": [{"state": "red", "object": "dots"}]}, "pairs of names"),
        ({"candidates": [("red", " ")]}, "pairs of names"),
        ({"candidates": "opn"}, "Did you mean open"),
        ({"candidates": "closed"}, "does not record its closed world"),
        ({"candidates": []}, "one or more"),
        ({"candidates": ("ab", "cd")}, "pairs of names, not 'ab'"),
        ({"candidates": [("mauve", "dots")]}, "probe knows only the names that it was trained on, and not 'mauve'"),
    ],
)
def test_wrong_arguments_are_refused(predictor_with, picture, arguments, message):
    with pytest.raises(InputError, match=message):
        predictor_with(changes={"model": {"name": "probe"}}).predict(**{"images": [picture], **arguments})


def test_prediction_needs_neither_ray_nor_mlflow_and_leaves_the_process_as_it_was(predictor_with, picture, tmp_path):
    (best,) = predictor_with().predict([picture], top=1)[0]
    code = f"""
import os, sys, threading
before = dict(os.environ)
sys.modules.update(dict.fromkeys(["ray", "mlflow", "optuna", "czsl_platform"]))
import czsl_models
assert "torch" not in sys.modules
print(czsl_models.load({str(tmp_path)!r}).predict([{str(picture)!r}])[0][0].state)
assert (os.environ, threading.active_count()) == (before, 1)
"""
    environment = {name: value for name, value in os.environ.items() if name not in SET_ON_IMPORT}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment).strip() == best.state


def test_loading_leaves_the_callers_random_numbers_alone_and_refuses_a_wrong_device(predictor_with, tmp_path):
    def draws(between):
        seed_everything(5)
        between()
        return random.random(), np.random.random(), torch.rand(1).item()

    predictor_with()
    assert draws(lambda: czsl_models.load(tmp_path)) == draws(lambda: None)
    with pytest.raises(InputError, match="'gpu' cannot be used"):
        czsl_models.load(tmp_path, device="gpu")


def test_a_data_frame_keeps_its_order_index_and_ids_and_an_unreadable_picture_is_an_error(make_model, data):
    model = Predictor(SavedModel(shake(make_model()), {"open": 0}, default_world="open"))
    paths = [data / "7.png", data / "missing.png", None, str(data / "2.png")]
    table = pd.DataFrame({"Image": paths, "id": ["007", "b", "c", "d"]}, index=[5, 5, 1, 0])
    tags, readable = model.tag(table), table.iloc[[0, 3]]
    assert (tags.index.tolist(), tags["id"].tolist()) == ([5, 5, 1, 0], ["007", "b", "c", "d"])
    assert tags["error"].notna().tolist() == [False, True, True, False]
    best = [(each.state, each.object, each.probability) for (each,) in model.predict(readable, top=1)]
    assert list(tags.dropna(subset="state")[["state", "object", "probability"]].itertuples(index=False)) == best
    assert model.tag(table[:0]).dtypes.equals(tags.dtypes)
    with pytest.raises(InputError, match="one column of pictures"):
        model.tag(table.rename(columns={"Image": "where"}))


@pytest.mark.parametrize("name", ["gda", "eva", "troika", "dfsp"])
def test_embeddings_are_unit_rows_in_the_pictures_order(make_model, data, name):
    model = Predictor(SavedModel(make_model({"model": {"name": name}}), {}))
    rows = model.embed([data / "1.png", data / "50.png", data / "1.png"])
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-5)
    assert np.isclose(rows @ rows[0], 1, rtol=0, atol=1e-5).tolist() == [True, False, True]
    assert (rows.dtype, model.embed([]).shape) == (np.float32, (0, rows.shape[1]))


def test_embed_keeps_the_features_of_paths_in_the_store(make_model, data, empty_cache, monkeypatch):
    model, paths = Predictor(SavedModel(make_model({"model": {"name": "gda"}}), {})), [data / "1.png", data / "50.png"]
    mixed = model.embed([paths[0], paths[0].read_bytes(), paths[1]])
    np.testing.assert_allclose(mixed[0], mixed[1], atol=1e-5)
    monkeypatch.delattr("czsl_models.core.encoding.FrozenPass.__call__")
    np.testing.assert_allclose(model.embed(paths), mixed[::2], atol=1e-6)
