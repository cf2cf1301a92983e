"""A label alone, sets and scales, from their folds to their answers."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from czsl_models.core.settings import Settings
from czsl_models.inference.prediction import Predictor
from czsl_models.saved.probabilities import SetPrior
from czsl_models.tagging import sets
from czsl_models.tagging.measuring import answers_table
from czsl_models.tagging.shipping import cross_validate, ship
from tests.small import CPU
from tests.taggers import of_kind


def fit(table, backbone, model="stack", **settings):
    settings = Settings.parse({"model": {"name": model}, "backbone": backbone}).replace(settings)
    validation = cross_validate([settings], table, CPU, is_trained=True)
    return validation, Predictor(ship(settings, table, validation.rules, CPU))


def cells(column):
    return np.array(list(map(column.text, column.values)))


@pytest.mark.parametrize("model", ["stack", "gda", "csp"])
def test_a_label_alone_has_no_pairs_and_its_promise_holds(taggers, clip, model):
    validation, predictor = fit(of_kind(taggers.early, "label"), clip, model, epochs=1)
    expected, tags = validation.expected, predictor.tag(taggers.later.pictures.paths)
    assert (expected.overall, expected.seen, expected.new_pairs) == (["Colour"], None, None)
    assert expected.all == expected.labels["Colour"].value
    assert 100 * (tags["Colour"] == cells(taggers.later.columns[0])).mean() == pytest.approx(expected.all, abs=15)
    assert (predictor.states, predictor.objects) == ((), ("blue", "green", "red"))


@pytest.mark.parametrize("most_joint_names", [10, 2], ids=["few names", "many names"])
def test_a_set_reaches_none_and_a_combination_that_training_never_showed(monkeypatch, most_joint_names):
    """Each name adds its own vector to the features."""
    monkeypatch.setattr(sets, "MOST_JOINT_NAMES", most_joint_names)
    torch.manual_seed(0)
    has_name = torch.rand(1200, 4) < 0.35
    features = has_name.float() @ torch.randn(4, 60) + 1.2 * torch.randn(1200, 60)
    is_lacking, third = has_name[:, 0] & has_name[:, 1], torch.arange(1200) % 3
    heads = sets.fit_set_heads(features, has_name, ~is_lacking & (third == 0), sets.PENALTIES)
    scores, held_out = torch.stack([head.scores(features) for head in heads], 1), ~is_lacking & (third == 1)
    calibration = sets.calibrate_set(scores[held_out], has_name[held_out])
    answers = SetPrior.of(calibration, CPU).answers(scores[:, sets.PENALTIES.index(calibration.penalty)])
    is_right = (answers.chosen == has_name).all(1).double()
    assert is_right[is_lacking].mean() > 0.7
    assert is_right[~has_name.any(1) & (third == 2)].mean() > 0.9


def test_a_set_is_right_only_if_it_is_whole(taggers, clip):
    """Half of the pictures get a name that cannot be seen."""
    (marks,) = of_kind(taggers.early, "set").columns
    hidden = tuple((*names, 3) if row % 2 else names for row, names in enumerate(marks.values))
    table = replace(taggers.early, columns=(replace(marks, names=(*marks.names, "unseen"), values=hidden),))
    validation, _ = fit(table, clip)
    recall = {result.name: result.accuracy for result in validation.advice.labels[0].names}
    assert 35 < validation.expected.all < 65
    assert min(recall[name] for name in marks.names) > 85
    reaches_80 = [
        any(threshold.bound >= 80 for threshold in of_name) for of_name in validation.rules.name_thresholds[0]
    ]
    assert reaches_80 == [True, True, True, False]


def test_a_sets_calibration_does_not_flatter_its_promise(taggers, clip):
    """The ten names are drawn at random, so no model can beat the commonest answer."""
    (marks,) = of_kind(taggers.early.take(range(40)), "set").columns
    drawn = tuple(tuple(np.flatnonzero(row).tolist()) for row in np.random.default_rng(0).random((40, 10)) < 0.2)
    noise = replace(marks, names=tuple("abcdefghij"), values=drawn)
    validation, _ = fit(replace(taggers.early.take(range(40)), columns=(noise,)), clip)
    assert validation.expected.all <= validation.expected.labels["Marks"].commonest


def test_a_scale_says_how_far_its_errors_go_and_which_way(taggers, clip):
    _, sizes, _ = taggers.early.columns
    large = [row for row, size in enumerate(sizes.values) if size == (2,)][:10]
    wrong = replace(sizes, values=tuple((0,) if row in large else size for row, size in enumerate(sizes.values)))
    validation, _ = fit(replace(taggers.early, columns=(wrong,)), clip)
    scale = validation.advice.labels[0].scale
    assert scale.too_high + scale.too_low == pytest.approx(100 - validation.expected.all)
    assert scale.too_high >= 5 > scale.too_low
    assert scale.within_one_step == pytest.approx(95, abs=1.5)


def test_the_table_of_held_out_answers_agrees_with_the_promise(taggers, clip):
    validation, _ = fit(of_kind(taggers.early, "mixed"), clip)
    answers = pd.read_csv(io.BytesIO(answers_table(validation.table, validation.held_out)))
    assert answers["path"].tolist() == list(map(str, taggers.early.pictures.paths))
    for header, rate in validation.expected.labels.items():
        labelled = answers.dropna(subset=header)
        assert labelled[f"{header}_right"].tolist() == (labelled[header] == labelled[f"{header}_answer"]).tolist()
        assert 100 * labelled[f"{header}_right"].mean() == pytest.approx(rate.value)


@pytest.mark.parametrize("pictures", [10, 40], ids=["fewer pictures than features", "more"])
def test_a_sets_layer_is_the_ridge_regression_on_standardised_features(pictures):
    random = torch.Generator().manual_seed(0)
    features, has_name = (
        3 + torch.randn(pictures, 20, generator=random),
        torch.rand(pictures, 4, generator=random) < 0.4,
    )
    (head,) = sets.fit_set_heads(features, has_name, torch.ones(pictures, dtype=torch.bool), [0.6])
    inputs = (features - features.mean(0)) / features.std(0, correction=0) / 20**0.5
    weights = (inputs.T @ inputs + 0.6 * torch.eye(20)).inverse() @ inputs.T @ has_name.float()
    torch.testing.assert_close(head.scores(features), inputs @ weights + has_name.float().mean(0), atol=1e-4, rtol=0)


def test_without_interactions_the_subsets_give_what_separate_names_give():
    scores, biases = torch.rand(30, 4, generator=torch.Generator().manual_seed(0)), torch.tensor([0.0, 1, -1, 0.5])
    separate = SetPrior(torch.tensor(8.0), biases, None, None)
    joint = SetPrior(torch.tensor(8.0), biases, torch.zeros(4, 4), torch.zeros(4, 4))
    torch.testing.assert_close(joint.answers(scores), separate.answers(scores))
