import json
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_models.errors import InputError
from czsl_models.evaluation import scoring
from czsl_models.evaluation.metrics import accuracy_at, compute_metrics, warn_if_one_point
from czsl_models.evaluation.ranking import GroupedTopK, Ranking
from czsl_models.evaluation.score_file import score_file

GOLDEN = Path(__file__).parents[2] / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())
PAIRS = torch.tensor(list(product(range(3), range(2))))
SEEN = torch.tensor([True, False, True, True, False, True])
LABELS = torch.arange(12) % 6


def find_flips(scores, labels, pairs, seen, topk):
    return Ranking([scores], labels, pairs, GroupedTopK((~seen).long(), 2), topk).flips(topk)


@pytest.mark.parametrize("case", EXPECTED)
def test_the_metrics_match_the_fields_evaluators(case):
    expected = {key: value for key, value in EXPECTED[case].items() if key != "threshold"}
    metrics = score_file(GOLDEN / f"{case}.npz", expected["topk"]).model_dump()
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_chunks_of_pictures_merge_exactly(monkeypatch):
    whole = score_file(GOLDEN / "10-open-val-top2.npz", 2)
    monkeypatch.setattr(scoring, "SCORES_AT_ONCE", 500)
    assert score_file(GOLDEN / "10-open-val-top2.npz", 2) == whole


def plain_accuracies(scores, bias, topk):
    """Seen and unseen accuracy, by adding the bias to the whole matrix. A tie is a miss."""
    biased = scores + bias * ~SEEN
    hits = (biased >= biased.gather(1, LABELS[:, None])).sum(1) <= topk
    return 100 * hits[SEEN[LABELS]].double().mean().item(), 100 * hits[~SEEN[LABELS]].double().mean().item()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10_000), st.integers(1, 5), st.booleans())
def test_one_pass_equals_trying_every_bias(seed, topk, ties):
    noise = torch.tensor(np.random.default_rng(seed).normal(0, 2, (12, 6))) + torch.eye(6)[LABELS]
    scores = noise.round() if ties else noise
    flips = find_flips(scores, LABELS, PAIRS, SEEN, topk)
    metrics = compute_metrics(flips, topk)

    turns = (scores[:, SEEN, None] - scores[:, None, ~SEEN]).unique().tolist()
    biases = [-1000, *((low + high) / 2 for low, high in pairwise(turns)), 1000]
    seen, unseen = np.array([plain_accuracies(scores, bias, topk) for bias in biases]).T
    # With k above a group's size some pictures are hits at every bias, so the curve starts off the axis.
    assert metrics.auc_exact == pytest.approx((np.trapezoid(seen, unseen) + seen[0] * unseen[0]) / 100)
    assert metrics.hm_exact == pytest.approx(max(2 * seen * unseen / np.maximum(seen + unseen, 1e-9)))
    at_one = accuracy_at(flips, 1.0)
    assert (at_one.seen, at_one.unseen) == pytest.approx(plain_accuracies(scores, 1.0, topk))
    assert at_one.accuracy == pytest.approx((2 * at_one.seen + at_one.unseen) / 3)
    json.dumps(metrics.model_dump(), allow_nan=False)


def test_older_papers_state_and_object_accuracy_is_among_the_unseen_pairs():
    # Every label wins at bias 0. At 1000 the unseen pair (0, 1) wins, unless the label is the unseen pair (2, 0).
    scores = 5 * torch.eye(6)[LABELS] + torch.tensor([0, 1, 0, 0, 0, 0])
    metrics = compute_metrics(find_flips(scores, LABELS, PAIRS, SEEN, 1), 1)
    assert (metrics.state_acc, metrics.object_acc) == (100, 100)
    assert (metrics.state_acc_unseen_bias, metrics.object_acc_unseen_bias) == pytest.approx((300 / 6, 400 / 6))


def test_a_constant_matrix_scores_nothing_and_warns(caplog):
    metrics = compute_metrics(find_flips(torch.ones(12, 6), LABELS, PAIRS, SEEN, 1), 1)
    assert (metrics.auc, metrics.auc_exact, metrics.hm, metrics.seen, metrics.unseen) == (0, 0, 0, 0, 0)
    warn_if_one_point(metrics)
    assert "no unseen picture is a hit" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.pop("seen"), "lacks the arrays seen"),
        (lambda a: a["scores"].__setitem__((3, 2), np.nan), "NaN"),
        (lambda a: a.update(scores=a["scores"][0]), "scores must be"),
        (lambda a: a.update(scores=a["scores"].T), "labels must be 6"),
        (lambda a: a.update(labels=a["labels"] - 1), "labels must be"),
        (lambda a: a.update(labels=a["labels"] / 2), "labels must be"),
        (lambda a: a.update(labels=a["labels"] * 0), "label that is unseen"),
        (lambda a: a.update(labels=a["labels"] * 0 + 1), "label that is seen"),
        (lambda a: a.update(seen=np.arange(6)), "seen must be"),
        (lambda a: a.update(candidates=np.zeros(6)), "number of candidates, 0"),
        (lambda a: a.update(pairs=a["pairs"][:5]), "pairs must have shape"),
        (lambda a: a.update(pairs=a["pairs"] * 0), "same pair twice"),
        (lambda a: a.update(pairs=a["pairs"].astype(object)), "names as strings"),
    ],
)
def test_a_wrong_score_file_is_refused_with_its_name_and_the_cause(tmp_path, change, message):
    arrays = {"scores": np.eye(6)[LABELS], "labels": LABELS.numpy(), "pairs": PAIRS.numpy(), "seen": SEEN.numpy()}
    change(arrays)
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(InputError, match=f"mine.npz: .*{message}"):
        score_file(tmp_path / "mine.npz", 1)


def test_a_file_that_is_cut_short_or_missing_is_refused(tmp_path):
    (tmp_path / "cut.npz").write_bytes((GOLDEN / "01-closed-val-top1.npz").read_bytes()[:9000])
    with pytest.raises(InputError, match="cut short"):
        score_file(tmp_path / "cut.npz", 1)
    with pytest.raises(InputError, match="no such file"):
        score_file(tmp_path / "none.npz", 1)
