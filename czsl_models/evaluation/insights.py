"""What a report shows of a model's test beyond the metrics, as plain data. `docs/formats.md` lists the keys."""

from collections import Counter
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.manifold import TSNE

from czsl_models.core.model import Model
from czsl_models.data.dataset import Pair
from czsl_models.evaluation.assessor import SHOWN, Assessor
from czsl_models.evaluation.metrics import trace_curve
from czsl_models.evaluation.scoring import Validator

CURVE_POINTS = 200
CONFUSIONS = 10
GALLERY_PICTURES = 8
MAP_PAIRS = 18  # with more, their markers could not be told apart
MAP_PICTURES = 25  # of each pair


def overview(assessor: Assessor) -> dict[str, Any]:
    """The parts that compare a trained model with an untrained one."""
    curves = {world: trace_curve(flips, CURVE_POINTS) for world, flips in assessor.test_flips().items()}
    return {"curves": curves, "map": _feature_map(assessor)}


def details(assessor: Assessor) -> dict[str, Any]:
    """The accuracy of each pair, confusions and example pictures, in the closed world at the saved bias."""
    model = assessor.saved.model
    bias = assessor.saved.bias["closed"]
    ranking = assessor.closed_ranking
    labels = assessor.dataset.splits["test"].labels
    seen = set(model.vocabulary.seen)
    hits = ranking.flips().hits(bias)
    right = np.flatnonzero(hits).tolist()
    wrong = np.flatnonzero(~hits).tolist()
    best_pairs = ranking.pairs[ranking.best(bias, min(SHOWN, len(ranking.pairs))).columns].tolist()
    hits_of_pair = Counter(labels[picture] for picture in right)
    confusions = Counter((labels[picture], tuple(best_pairs[picture][0])) for picture in wrong)
    load = model.expert_load()

    def gallery(pictures: list[int]) -> list[dict[str, Any]]:
        chosen = _one_per_pair(pictures, labels, seen)[:GALLERY_PICTURES]
        return [{"position": picture, "label": labels[picture], "best": best_pairs[picture]} for picture in chosen]

    return {
        "vocabulary": vars(model.vocabulary),
        "pairs": [
            {"pair": pair, "pictures": count, "hits": hits_of_pair[pair]} for pair, count in Counter(labels).items()
        ],
        "confusions": [
            {"label": label, "predicted": predicted, "pictures": count}
            for (label, predicted), count in confusions.most_common(CONFUSIONS)
        ],
        "successes": gallery(right),
        "failures": gallery(wrong),
        "expert_load": load and {kind: shares.tolist() for kind, shares in vars(load).items()},
        "members": [
            {"name": name, "states": states, "objects": objects, "val": _validation_auc(alone, assessor)}
            for name, states, objects, alone in model.members()
        ],
    }


def _validation_auc(model: Model[Any], assessor: Assessor) -> float:
    return Validator(model, assessor.dataset.splits["val"]).score("closed").metrics["closed"].auc_exact


def _one_per_pair(positions: list[int], labels: tuple[Pair, ...], seen: set[Pair]) -> list[int]:
    """Pick one random picture of each pair, alternating between unseen and seen pairs."""
    picture_of = {labels[n]: int(n) for n in np.random.default_rng(0).permutation(positions)}
    of_unseen = [n for pair, n in picture_of.items() if pair not in seen]
    of_seen = [n for pair, n in picture_of.items() if pair in seen]
    return [n for couple in zip_longest(of_unseen, of_seen) for n in couple if n is not None]


def _pairs_of_commonest_names(labels: tuple[Pair, ...]) -> list[Pair]:
    """The labels' pairs, in the order of their rarer name's rank."""
    states = [state for state, _ in Counter(state for state, _ in labels).most_common()]
    objects = [obj for obj, _ in Counter(obj for _, obj in labels).most_common()]
    return sorted(set(labels), key=lambda pair: (max(states.index(pair[0]), objects.index(pair[1])), pair))


def _feature_map(assessor: Assessor) -> list[dict[str, Any]]:
    """t-SNE of the pairs among the commonest states and objects. The labels alone decide the pictures."""
    labels = assessor.dataset.splits["test"].labels
    members = {
        pair: [picture for picture, label in enumerate(labels) if label == pair][:MAP_PICTURES]
        for pair in _pairs_of_commonest_names(labels)[:MAP_PAIRS]
    }
    pooled = [assessor.saved.model.pooled(assessor.test_features[rows]) for rows in members.values()]
    features = F.normalize(torch.cat(pooled).float())
    tsne = TSNE(perplexity=min(30, len(features) / 3), random_state=0)
    points = iter(tsne.fit_transform(features.cpu().numpy()))
    return [{"pair": pair, "points": [next(points).tolist() for _ in rows]} for pair, rows in members.items()]
