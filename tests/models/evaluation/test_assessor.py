import pytest

from czsl_models.core.results import SelectionMetric
from czsl_models.core.saving import SavedModel
from czsl_models.data.dataset import WORLDS
from czsl_models.evaluation.assessor import Assessor
from czsl_models.training.loop import Reporter, train
from tests.small import shake


def test_the_best_variant_by_the_metric_is_taken_with_the_results_that_it_has_alone(make_model, dataset, tmp_path):
    model = make_model({"epochs": 4})
    train(model, dataset.splits["train"], dataset.splits["val"], tmp_path, Reporter())
    variants = [model.settings.replace({"model.fusion_weight": weight}) for weight in (0, 0.2, 1, 50)]
    alone = [Assessor(SavedModel(model, {}), dataset).tune([variant], None) for variant in variants]
    winners = set()
    for metric in (SelectionMetric(world, key) for world in WORLDS for key in ("auc_exact", "seen", "object_acc")):
        figures = [metric.of(results[metric.world]) for results in alone]
        winner, assessor = figures.index(max(figures)), Assessor(SavedModel(model, {}), dataset)
        assert assessor.tune(variants, None, metric) == alone[winner]
        assert model.settings == variants[winner]
        assert assessor.saved.bias == {world: alone[winner][world].bias for world in WORLDS}
        winners.add(winner)
    assert len(winners) > 1


@pytest.mark.parametrize("scale", ["log", "probability"])
def test_results_say_what_they_were_measured_on_and_the_saved_bias_holds_only_for_logs(make_model, dataset, scale):
    assessor = Assessor(SavedModel(shake(make_model()), {}), dataset)
    val, test = assessor.tune([], None), assessor.test(scale)
    assert tuple(val) == tuple(test) == WORLDS
    for world, result in test.items():
        assert (val[world].split, result.split, result.world, result.scale) == ("val", "test", world, scale)
        assert result.model_dump().get("at_saved_bias", {}).get("bias") == (val[world].bias if scale == "log" else None)
