import math
from statistics import fmean

import pytest
import torch

from czsl_models.evaluation.assessor import Assessor
from czsl_models.evaluation.calibration import Sample, fit_temperature, reliability
from czsl_models.inference.prediction import Predictor
from czsl_models.saved.model import SavedModel
from tests.small import small_model


@pytest.mark.parametrize("temperature", [0.3, 1, 15])
def test_the_temperature_that_made_the_labels_is_found_and_makes_confidence_honest(temperature):
    torch.manual_seed(0)
    logits = 2 * torch.randn(8000, 12)
    drawn = Sample(logits * temperature, logits.softmax(1).multinomial(1)[:, 0])
    assert fit_temperature(drawn) == pytest.approx(temperature, rel=0.05)
    bins = reliability(drawn, temperature)
    assert sum(each.pictures for each in bins) == 8000
    assert all(abs(each.confidence - each.accuracy) < 5 for each in bins if each.pictures > 500)


def test_a_model_that_is_never_wrong_is_not_made_certain_and_a_ruled_out_label_does_not_count():
    scores, labels = torch.eye(4).repeat(2, 1), torch.arange(8) % 4
    with_ruled_out = Sample(torch.cat([scores, torch.tensor([[-math.inf, 0, 0, 0]])]), torch.arange(9) % 4)
    (only,) = reliability(Sample(scores, labels), fit_temperature(with_ruled_out))
    assert only.confidence == pytest.approx(90, abs=0.1)


def test_prediction_has_the_confidence_that_the_test_measured_and_the_same_ranking(clip, dataset):
    model, test = small_model(clip, dataset, {"model": {"name": "gda"}}), dataset.splits["test"]
    model.prepare(dataset.splits["train"])
    assessor = Assessor(SavedModel(model, {}), dataset)
    assessor.tune([], None)
    saved, bins = assessor.saved, assessor.test().reliability["all"]
    found = Predictor(saved).predict(test.paths)
    plain = Predictor(SavedModel(model, saved.bias, default_world="open")).predict(test.paths)
    measured = fmean([each.confidence for each in bins], [each.pictures for each in bins])
    assert 100 * fmean(best.probability for best, *_ in found) == pytest.approx(measured, abs=0.01)
    assert [(best.state, best.object) for best, *_ in found] == [(best.state, best.object) for best, *_ in plain]
    assert saved.temperature > 1
    assert all(best.probability <= sure.probability for (best, *_), (sure, *_) in zip(found, plain, strict=True))
