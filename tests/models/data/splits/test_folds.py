import hashlib
import re
from collections import Counter
from itertools import combinations, product
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset, Split, Vocabulary
from czsl_models.data.load import load_pictures
from czsl_models.data.splits.folds import make_folds
from czsl_models.errors import InputError


def unsplit(labels, groups=None, contents=None):
    digests = tuple(hashlib.sha256(str(each).encode()).hexdigest() for each in contents or range(len(labels)))
    pairs, empty = tuple(sorted(set(labels))), Split((), (), (), ())
    paths = tuple(Path(f"/{number}.png") for number in range(len(labels)))
    names = (tuple(map(str, range(max(side) + 1))) for side in zip(*pairs, strict=True))
    pictures = Split(paths, digests, tuple(labels), pairs, groups=tuple(groups or ()))
    return Dataset("data", Vocabulary(*names, pairs), {"train": pictures, "val": empty, "test": empty})


def grid(states, objects):
    return list(product(range(states), range(objects)))


def unseen(fold, split):
    return set(fold.splits[split].labels) - set(fold.splits["train"].labels)


def assert_no_leak(data, folds):
    whole = data.splits["train"]
    for fold in folds:
        for one, other in combinations(fold.splits.values(), 2):
            assert set(one.digests).isdisjoint(other.digests)
            assert set(one.groups).isdisjoint(other.groups)
        assert unseen(fold, "val").isdisjoint(unseen(fold, "test"))
        for side in (0, 1):
            assert {pair[side] for pair in fold.vocabulary.seen} == {pair[side] for pair in whole.pairs}
        for split in fold.splits.values():
            assert split.labels == tuple(whole.labels[whole.paths.index(path)] for path in split.paths)
            assert split.digests == tuple(whole.digests[whole.paths.index(path)] for path in split.paths)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.integers(3, 6), st.integers(4, 6), st.integers(3, 5), st.sampled_from([1, 2, 6]))
def test_nothing_leaks_and_every_pair_is_tested_once_and_validated_in_the_fold_before(seed, states, objects, k, span):
    """A group spans up to `span` pairs, and some files are copies."""
    random, pairs = Random(seed), grid(states, objects)
    labels = [pair for pair in pairs for _ in range(random.randint(8, 14))]
    random.shuffle(labels)
    groups = [f"{label} {n % 4}" if span == 1 else str(n // span) for n, label in enumerate(labels)]
    contents = [label if n % 11 == 0 else n for n, label in enumerate(labels)]
    data = unsplit(labels, groups, contents)
    folds = make_folds(data, k, seed)
    assert_no_leak(data, folds)
    assert Counter(pair for fold in folds for pair in unseen(fold, "test")) == dict.fromkeys(pairs, 1)
    assert [unseen(fold, "val") for fold in folds] == [unseen(fold, "test") for fold in [*folds[1:], folds[0]]]
    if span == 1:
        assert {sum(map(len, fold.splits.values())) for fold in folds} == {len(labels)}


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000))
def test_sparse_data_with_few_pictures_leaks_nothing_either(seed):
    random = Random(seed)
    pairs = sorted({*((n, n) for n in range(6)), *random.sample(grid(6, 6), 22)})
    labels = [pair for pair in pairs for _ in range(random.choice([1, 1, 2, 5]))]
    data = unsplit(labels, [str(random.randrange(2 * len(labels))) for _ in labels])
    folds = make_folds(data, 4, seed)
    assert_no_leak(data, folds)
    assert set(Counter(pair for fold in folds for pair in unseen(fold, "test")).values()) == {1}


def test_a_pair_with_a_name_of_its_own_is_always_seen():
    assert all((3, 0) in fold.vocabulary.seen for fold in make_folds(unsplit([*grid(3, 3), (3, 0)] * 5), 3, 0))


def test_the_seed_decides_the_folds_and_the_order_of_the_pictures_does_not():
    labels = grid(4, 4) * 5

    def fingerprints(step, seed):
        data = unsplit(labels[::step], contents=range(len(labels))[::step])
        return [fold.fingerprint for fold in make_folds(data, 4, seed)]

    assert fingerprints(1, 0) == fingerprints(-1, 0) != fingerprints(1, 1)


def test_too_many_folds_are_refused_with_the_largest_number_that_works():
    data = unsplit(grid(2, 3) * 8)
    with pytest.raises(InputError, match=r"too few .* for 1000 folds") as refusal:
        make_folds(data, 1000, 0)
    assert re.search(r"--folds (\d+)", str(refusal.value))[1] == "6"
    assert len(make_folds(data, 6, 0)) == 6
    with pytest.raises(InputError, match="Not even 3 work"):
        make_folds(unsplit([(0, 0), (1, 1), (0, 1)] * 5), 5, 0)


def test_every_pair_of_the_cards_is_tested_though_a_group_spans_many(photos):
    data = load_pictures(DataConfig(data=str(photos / "set-cards")))
    folds = make_folds(data, 5, 0)
    assert_no_leak(data, folds)
    assert sorted(pair for fold in folds for pair in unseen(fold, "test")) == list(data.vocabulary.seen)
