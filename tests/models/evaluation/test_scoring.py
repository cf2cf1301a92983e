from dataclasses import replace

import pytest
import torch

from czsl_models.data.dataset import Vocabulary, candidates
from czsl_models.evaluation import scoring
from czsl_models.evaluation.assessor import Assessor, in_vocabulary
from czsl_models.evaluation.metrics import accuracy_at
from czsl_models.evaluation.scoring import Features, Scorer, embed_candidates
from czsl_models.saved.model import SavedModel
from tests.small import UNSEEN, shake


def names(vocabulary, pairs):
    return [(vocabulary.states[state], vocabulary.objects[obj]) for state, obj in pairs]


def test_the_closed_world_leaves_out_the_other_splits_unseen_pairs(dataset):
    vocabulary = dataset.vocabulary
    assert names(vocabulary, candidates(vocabulary, dataset.splits["val"].pairs, "closed"))[7:] == [UNSEEN["val"]]
    opened = candidates(vocabulary, dataset.splits["val"].pairs, "open")
    assert set(names(vocabulary, set(opened) - set(vocabulary.seen))) == set(UNSEEN.values())


@pytest.mark.parametrize("world", ["closed", "open"])
@pytest.mark.parametrize("scale", ["log", "probability"])
@torch.no_grad()
def test_scoring_in_chunks_equals_the_best_of_the_whole_matrix(make_model, dataset, monkeypatch, world, scale):
    monkeypatch.setattr(scoring, "SCORES_AT_ONCE", 50)
    model, test = shake(make_model()), dataset.splits["test"]
    features, pairs = Features(model, test)[:], candidates(model.vocabulary, test.pairs, world)
    scores = model.score(features, model.embed_pairs(pairs))
    scores = scores.exp() if scale == "probability" else scores
    flips = Scorer(model, features, test.labels, embed_candidates(model, test, world)).rank(2).flips(2, scale)
    unseen = torch.tensor([pair not in model.vocabulary.seen for pair in pairs])
    for bias in (-0.3, 0.0, 0.1, 0.5):
        best = (scores + bias * unseen).topk(2).indices
        hits = [
            label in (pairs[first], pairs[second]) for label, (first, second) in zip(test.labels, best, strict=True)
        ]
        assert flips.hits(bias).tolist() == hits
        assert accuracy_at(flips, bias).accuracy == pytest.approx(100 * sum(hits) / len(hits))


@pytest.mark.parametrize("name", ["troika", "dfsp"])
def test_large_features_are_streamed_in_the_models_chunks_to_the_same_results(make_model, dataset, monkeypatch, name):
    def assessed():
        assessor = Assessor(SavedModel(model, {}), dataset)
        val = assessor.tune([], None)
        return [each["open"].auc_exact for each in (val.results, assessor.test().results)] + [
            assessor.saved.temperature
        ]

    model, sizes = shake(make_model({"model": {"name": name}})), []
    held, embed = assessed(), model.embed
    monkeypatch.setattr(scoring, "HELD_BYTES", 1000)
    model.pictures_at_once, model.embed = 7, lambda inputs: (sizes.append(len(inputs)), embed(inputs))[1]
    assert assessed() == pytest.approx(held, rel=1e-2)
    assert max(sizes) == 7


def test_other_data_is_matched_to_a_model_by_name(dataset):
    own = dataset.vocabulary
    wider = Vocabulary(("amber", *own.states), own.objects[::-1], ())
    assert names(wider, in_vocabulary(dataset.splits["test"], own, wider)[0].labels) == names(
        own, dataset.splits["test"].labels
    )
    assert in_vocabulary(dataset.splits["test"], own, replace(own, states=own.states[1:]))[1] == (15, ["blue"], [])
