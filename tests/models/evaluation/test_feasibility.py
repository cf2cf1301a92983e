from dataclasses import asdict
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import tensor

from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Vocabulary
from czsl_models.errors import InputError
from czsl_models.evaluation import scoring
from czsl_models.evaluation.feasibility import best_level, feasibility, read_word_vectors, thresholds
from czsl_models.evaluation.metrics import compute_metrics
from czsl_models.evaluation.scoring import KEPT, Candidates, Features, Scorer, embed_candidates
from czsl_models.saved.model import Filter
from tests.models.evaluation.test_metrics import EXPECTED, GOLDEN, find_flips

CASE = "11-open-val-feasibility-search"
VOCABULARY = Vocabulary(("Faux.Fur", "007"), ("t-shirt",), ())


def test_feasibility_is_the_mean_of_the_two_nearest_cosines():
    names = Primitives(states=tensor([[1.0, 0], [3, 4], [0, 1]]), objects=tensor([[2.0, 0], [4, 3]]))
    # State 2 is seen with no object, so that side counts -1.
    expected = [[inf, (0.8 + 0.6) / 2], [inf, inf], [(-1 + 0.8) / 2, (-1 + 0.8) / 2]]
    torch.testing.assert_close(feasibility(names, [(0, 0), (1, 0), (1, 1)]), tensor(expected).double())


def test_one_pass_equals_filtering_at_each_threshold_and_finds_the_fields(monkeypatch):
    arrays = np.load(GOLDEN / f"{CASE}.npz")
    scores, labels, seen = (tensor(arrays[key]) for key in ("scores", "labels", "seen"))
    pairs = tensor(np.unique(arrays["pairs"], return_inverse=True)[1])
    columns = tensor(arrays["feasibility"]).double().masked_fill(seen, inf)
    names = list(map(tuple, pairs.tolist()))
    table = torch.zeros(*(pairs.amax(0) + 1), dtype=torch.float64).index_put(pairs.unbind(1), columns)
    vocabulary = Vocabulary((), (), tuple(pair for pair, known in zip(names, seen, strict=True) if known))
    as_given = SimpleNamespace(
        vocabulary=vocabulary, device=scores.device, pictures_at_once=512, score=lambda rows, _: rows
    )
    scorer = Scorer(as_given, scores, [names[label] for label in labels], Candidates(names, None))
    searched = []
    monkeypatch.setattr(scoring, "best_level", lambda flips: searched.extend(flips) or best_level(flips))

    only, unfiltered, filtered = scorer.search_filter(table)
    for level, flips in zip(thresholds(columns[~seen]), searched, strict=True):
        plain = find_flips(scores.masked_fill(columns < level, -inf), labels.long(), pairs, seen, 1)
        np.testing.assert_equal(asdict(flips), asdict(plain))
    assert only.threshold == pytest.approx(EXPECTED[CASE]["threshold"], abs=1e-6)
    np.testing.assert_equal(asdict(unfiltered), asdict(scorer.rank().flips()))
    np.testing.assert_equal(asdict(filtered), asdict(scorer.rank(only=only).flips(last_group=KEPT)))


def test_the_filter_drops_an_absent_pair_and_a_dropped_label_is_a_miss(make_model, dataset):
    model, val, test = make_model(), dataset.splits["val"], dataset.splits["test"]
    (wanted,), (absent,) = (set(split.pairs) - set(model.vocabulary.seen) for split in (val, test))
    scorer = Scorer(model, Features(model, val)[:], val.labels, embed_candidates(model, val, "open"))
    table = torch.full((3, 3), inf, dtype=torch.float64)
    table[wanted], table[absent] = 0.9, 0.1

    def metrics(only):
        return compute_metrics(scorer.rank(only=only).flips(last_group=KEPT), 1)

    assert (metrics(Filter(table, 0.9)).unseen, metrics(Filter(table, 0.95)).unseen) == (100, 0)
    areas = [metrics(only).auc for only in (scorer.search_filter(table)[0], None, Filter(table, 0.9))]
    assert areas[0] == max(areas)


@pytest.mark.parametrize("header", ["", "\ufeff", "4 2\r\n"])
def test_a_name_takes_its_own_vector_or_the_mean_of_its_words(tmp_path, header):
    (tmp_path / "words.txt").write_text(f"{header}faux 1 0\nfur\t0 3 \r\n\nt-shirt 5 6\n007 -1 1e1\n. . . 1 2\n")
    names = read_word_vectors(tmp_path / "words.txt", VOCABULARY)
    assert (names.states.tolist(), names.objects.tolist()) == ([[0.5, 1.5], [-1, 10]], [[5, 6]])


@pytest.mark.parametrize(
    ("text", "message"),
    [("faux 1 0\n007 1 1\n", "lacks 'fur', 'shirt', 't'"), ("faux 1 0\nfur 1\n", "line 2"), ("faux 1,5 0\n", "line 1")],
)
def test_a_wrong_vector_file_is_refused(tmp_path, text, message):
    (tmp_path / "words.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_word_vectors(tmp_path / "words.txt", VOCABULARY)
