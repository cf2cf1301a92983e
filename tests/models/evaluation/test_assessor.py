from dataclasses import replace

import numpy as np
import pytest
import torch

from czsl_models.core.results import SelectionMetric
from czsl_models.data.dataset import WORLDS
from czsl_models.evaluation.assessor import Assessor, _default_world, warn_of_ruled_out
from czsl_models.saved.model import Filter, SavedModel
from czsl_models.training.loop import Reporter, train
from tests.models.evaluation.test_intervals import scored
from tests.small import shake


def test_the_best_variant_by_the_metric_is_taken_with_the_results_that_it_has_alone(make_model, dataset, tmp_path):
    model = make_model({"epochs": 4})
    train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter())
    given = model.settings
    variants = [model.settings.replace({"model.fusion_weight": weight}) for weight in (0, 0.2, 1, 50)]
    alone = [Assessor(SavedModel(model, {}), dataset).tune([variant], None).results for variant in variants]
    winners = set()
    for metric in (SelectionMetric(world, key) for world in WORLDS for key in ("auc_exact", "seen", "object_acc")):
        figures = [metric.of(results[metric.world]) for results in alone]
        winner, assessor = figures.index(max(figures)), Assessor(SavedModel(model, {}), dataset)
        assert assessor.tune(variants, None, metric).results == alone[winner]
        assert assessor.saved.model.settings == variants[winner]
        assert model.settings is given
        assert assessor.saved.bias == {world: alone[winner][world].bias for world in WORLDS}
        winners.add(winner)
    assert len(winners) > 1


@pytest.mark.parametrize("scale", ["log", "probability"])
def test_results_say_what_they_were_measured_on_and_the_saved_bias_holds_only_for_logs(make_model, dataset, scale):
    assessor = Assessor(SavedModel(shake(make_model()), {}), dataset)
    val, test = assessor.tune([], None).results, assessor.test(scale).results
    assert tuple(val) == tuple(test) == WORLDS
    for world, result in test.items():
        assert (val[world].split, result.split, result.world, result.scale) == ("val", "test", world, scale)
        assert result.model_dump().get("at_saved_bias", {}).get("bias") == (val[world].bias if scale == "log" else None)


def test_the_filter_is_the_default_only_if_its_gain_is_clear():
    filtered = scored(0, 500)

    def losing(pictures):
        return replace(filtered, point=np.where(pictures & ~filtered.seen, np.inf, filtered.point))

    one_pair = (filtered.label == filtered.label[~filtered.seen][0]).all(1)
    assert _default_world({"feasible": filtered, "open": losing(np.arange(509) % 3 > 0)}) == "feasible"
    assert _default_world({"feasible": filtered, "open": losing(one_pair)}) == "open"
    assert _default_world({"feasible": losing(one_pair), "open": filtered}) == "open"


def test_a_model_that_was_tuned_before_keeps_its_world_and_pairs_that_it_rules_out_are_named(
    make_model, dataset, caplog
):
    only = Filter(torch.ones(3, 3).double().index_put(tuple(torch.tensor([[1], [1]])), torch.zeros(1).double()), 0.5)
    assessor = Assessor(SavedModel(make_model(), {}, only), dataset)
    warn_of_ruled_out(assessor.ruled_out(), dataset.vocabulary)
    assert "has pictures of: green dots." in caplog.text
    assessor.tune([], None)
    assert assessor.saved.default_world == "feasible"
