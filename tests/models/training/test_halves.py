from dataclasses import replace

import pytest

from czsl_models.core.devices import CPU
from czsl_models.core.results import Refit
from czsl_models.data.splits.folds import halves
from czsl_models.prediction import Predictor
from czsl_models.training.halves import accuracy_in_halves
from czsl_models.training.refit import refit

CHOICES = Refit(params={"model.shrinkage": 0.5}, bias={"closed": 0, "open": 3})


def grouped(dataset, group_of):
    pictures = dataset.splits["train"]
    groups = tuple(str(group_of(row, label)) for row, label in enumerate(pictures.labels))
    return replace(dataset, splits={"train": replace(pictures, groups=groups)})


def test_each_half_has_every_pair_and_no_group_of_the_other(dataset):
    pictures = grouped(dataset, lambda row, label: (label, row % 4)).splits["train"]
    first, second = halves(pictures, 0)
    assert sorted(first.paths + second.paths) == sorted(pictures.paths)
    assert first.pairs == second.pairs == pictures.pairs
    assert not set(first.groups) & set(second.groups)


def test_the_accuracy_is_that_of_predicting_each_half_from_the_other(make_model, dataset):
    settings = make_model({"model": {"name": "gda"}}).settings
    whole, names = grouped(dataset, lambda row, _: row), dataset.vocabulary
    parts, hits = halves(whole.splits["train"], settings.seed), []
    for train, test in (parts, parts[::-1]):
        predictor = Predictor(refit(settings, replace(whole, splits={"train": train}), CHOICES, CPU))
        for (best,), (state, obj) in zip(predictor.predict(test.paths, top=1), test.labels, strict=True):
            hits.append((best.state, best.object) == (names.states[state], names.objects[obj]))
    assert accuracy_in_halves(settings, whole, CHOICES, CPU).value == pytest.approx(100 * sum(hits) / len(hits))


def test_with_one_group_for_each_pair_there_is_none(make_model, dataset):
    assert accuracy_in_halves(make_model().settings, grouped(dataset, lambda _, label: label), CHOICES, CPU) is None
