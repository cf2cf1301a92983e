from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from czsl_models.baselines.equations import Labels
from czsl_models.scen.databases import draw_companions
from czsl_models.scen.network import Whitening
from czsl_models.training.batches import MODEL_STREAM, Batches, Pass
from czsl_models.training.update import Updater

SCEN = {"model": {"name": "scen", "hidden_width": 16, "code_width": 8, "negatives": 3, "object_temperature": 0.5}}


def prepared(model, train):
    model.prepare(train)
    return model, partial(Batches(model, train).load, epoch=1)


def test_the_losses_of_one_anchor_equal_a_plain_reading_of_the_paper(make_model, dataset):
    train = dataset.splits["train"]
    model, load = prepared(make_model(SCEN), train)
    drawn = draw_companions(train.labels, 3, np.random.default_rng([0, MODEL_STREAM, 1]))
    x, (state, obj), lender = torch.tensor(model.inputs(train)), train.labels[5], drawn.other_state[5]
    of_state, of_object = model.state_encoder, model.object_encoder

    def classification(feature, state):
        return (
            -model.state_classifier(of_state(feature)).log_softmax(0)[state]
            - model.object_classifier(of_object(feature)).log_softmax(0)[obj]
        )

    def contrast(encoder, positive, temperature):
        odds = [
            (F.cosine_similarity(encoder(x[5]), encoder(x[n]), dim=0) / temperature).exp()
            for n in (positive, *drawn.irrelevant[5])
        ]
        return -(odds[0] / sum(odds)).log()

    virtual = model.generator(torch.cat([of_state(x[lender]), of_object(x[5])]))
    real_belief, virtual_belief = (model.discriminator(feature)[0].sigmoid() for feature in (x[5], virtual))
    expected = {
        "classification": classification(x[5], state),
        "state_contrastive": contrast(of_state, drawn.same_state[5], 0.1),
        "object_contrastive": contrast(of_object, drawn.same_object[5], 0.5),
        "generator": -virtual_belief.log(),
        "reclassification": classification(virtual, train.labels[lender][0]),
        "discriminator": -real_belief.log() - (1 - virtual_belief).log(),
    }
    batch = load(np.array([5]))
    losses = model(batch) | model(replace(batch, objective="discriminator"))
    torch.testing.assert_close({name: losses[name] for name in expected}, expected)


def test_the_discriminators_step_changes_only_the_discriminator_and_the_other_step_all_the_rest(make_model, dataset):
    model, load = prepared(make_model(SCEN), dataset.splits["train"])
    states = []

    def remember(*_):
        states.append({name: tensor.clone() for name, tensor in model.state_dict().items()})

    model.register_forward_pre_hook(remember)
    Updater(model, steps=1).step(0, [Pass(load(np.arange(7)), 1.0)])
    remember()
    first, second = ({name for name in old if not torch.equal(old[name], new[name])} for old, new in pairwise(states))
    assert first == {name for name in states[0] if name.startswith("discriminator.")}
    assert second == states[0].keys() - first


@pytest.mark.parametrize("pairs", [[(0, 0), (0, 1)], [(0, 0), (0, 1), (1, 0)], [(0, 0)]])
def test_anchors_with_no_positive_or_no_negative_train_without_nan(make_model, dataset, pairs):
    train, count = dataset.splits["train"], len(pairs)
    few = replace(train, paths=train.paths[:count], digests=train.digests[:count], labels=tuple(pairs))
    model, load = prepared(make_model(SCEN), few)
    losses = Updater(model, steps=1).step(0, [Pass(load(np.arange(count)), 1.0)])
    assert all(loss.isfinite() for loss in losses.values())
    assert (losses["state_contrastive"] > 0) == (losses["generator"] > 0) == (count == 3)


def test_whitened_features_are_centred_whatever_their_scale_and_offset(dataset):
    labels = Labels.of(dataset.splits["train"], dataset.vocabulary)
    features = torch.randn(42, 8, generator=torch.Generator().manual_seed(0)) * torch.logspace(-2, 0, 8)
    whitened = []
    for moved in (features, 50 * features + 100):
        whitening = Whitening(8)
        whitening.fit(moved, labels)
        whitened.append(whitening(moved))
    torch.testing.assert_close(*whitened, atol=1e-3, rtol=0)
    assert whitened[0].mean(0).abs().max() < 1e-5
    assert whitened[0].square().mean().item() == pytest.approx(1)


def test_training_and_scoring_read_the_same_whitened_features(make_model, dataset):
    train = dataset.splits["train"]
    model, load = prepared(make_model({"model": SCEN["model"] | {"whitening": True}}), train)
    batch = load(np.arange(7))
    columns = model.embed_pairs([train.labels[sample] for sample in batch.samples])
    log_likelihoods = model.score(model.embed(batch.inputs), columns).diagonal()
    torch.testing.assert_close(model(batch)["classification"], -log_likelihoods.mean())
    torch.testing.assert_close(model._features(batch.samples), model.whitening(batch.inputs))
