import hashlib
from collections import Counter
from itertools import product
from pathlib import Path
from random import Random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from czsl_models.data.config import ShareConfig
from czsl_models.data.dataset import SPLITS
from czsl_models.data.listing import PictureRow
from czsl_models.data.splits.splitter import make_split
from czsl_models.errors import InputError

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def rows_of(pairs, group=""):
    return [PictureRow("", Path(str(n)), pair, group=group, digest=str(n)) for n, pair in enumerate(pairs)]


def pairs_by_split(rows):
    return [{row.pair for row in rows if row.split == split} for split in SPLITS]


@st.composite
def tangled_rows(draw):
    """Rows of any labels, some of them in groups and some identical."""
    pairs = draw(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("wxyz")), min_size=15, max_size=50))
    groups = st.sampled_from(["", "", "", "", "", "g", "h", "i"])
    return [row._replace(group=draw(groups), digest=str(draw(st.integers(0, 999)))) for row in rows_of(pairs)]


@SEEDED
@given(tangled_rows(), st.integers(0, 99))
def test_any_split_that_is_made_keeps_the_rules(rows, seed):
    try:
        split = make_split(rows, ShareConfig(), seed)
    except InputError:
        assume(False)
    train, val, test = pairs_by_split(split)
    assert [row._replace(split=None) for row in split] == rows
    assert all([val - train, test - train, val & train, test & train])
    assert val & test <= train
    assert {name for pair in train for name in pair} == {name for row in rows for name in row.pair}
    for one, other in product(split, split):
        if one.digest == other.digest or one.group == other.group != "":
            assert one.split == other.split


@SEEDED
@given(st.integers(2, 6), st.integers(2, 6), st.integers(3, 9), st.integers(0, 99))
def test_a_full_grid_always_splits_with_seen_pairs_in_all_three(states, objects, copies, seed):
    rows = rows_of(list(product("abcdef"[:states], "uvwxyz"[:objects])) * copies)
    train, val, test = pairs_by_split(make_split(rows, ShareConfig(), seed))
    assert train == val & test
    assert len(val - train) == len(test - train) == max(1, round(0.2 * states * objects))


def test_the_split_follows_the_seed_and_not_the_order_of_rows():
    rows = rows_of(list(product("abcd", "wxyz")) * 5)
    first = make_split(rows, ShareConfig(), 1)
    assert make_split(rows[::-1], ShareConfig(), 1)[::-1] == first
    assert make_split(rows, ShareConfig(), 2) != first


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (rows_of(["ax", "by", "cz"] * 5), "0 of the 3 pairs"),
        (rows_of(["ax", "ay", "bx", "by"]), "none to spare"),
        (rows_of(["ax", "ay", "bx", "by"] * 5, group="all"), "tie different pairs together"),
        (rows_of(["ax", "ay", "bx"] * 5), "1 of the 3 pairs"),
    ],
)
def test_data_that_cannot_be_split_says_why(rows, cause):
    with pytest.raises(InputError, match=cause):
        make_split(rows, ShareConfig(), 0)


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_train_keeps_half_of_long_tailed_data_and_no_unseen_pair_dominates(group_size, seed):
    pairs = Random(0).sample(list(product("abcdefghij", "qrstuvwxyz")), 100)
    rows = rows_of(sorted((pair for rank, pair in enumerate(pairs, 1) for _ in range(12 + 900 // rank)), key=max))
    rows = [row._replace(group=str(number // group_size)) for number, row in enumerate(rows)]
    split = make_split(rows, ShareConfig(), seed)
    assert 2 * sum(row.split == "train" for row in split) >= len(rows)
    train = pairs_by_split(split)[0]
    for name in ("val", "test"):
        unseen = Counter(row.pair for row in split if row.split == name and row.pair not in train)
        assert len(unseen) >= 20
        assert 4 * max(unseen.values()) <= unseen.total()


def test_with_pairs_of_like_size_the_default_shares_yield_to_trains_half_and_a_users_own_do_not():
    rows = rows_of(list(product("abcde", "vwxyz")) * 40)
    split, as_asked = (make_split(rows, ShareConfig(seen_share=share), 0) for share in (0.15, 0.2))
    assert Counter(row.split for row in split) == {"train": 510, "val": 245, "test": 245}
    assert sum(row.split == "train" for row in as_asked) == 360


@pytest.mark.parametrize(("copies", "share", "digest"), [(20, 0.1, "17b0a6f2"), (5, 0.2, "500252fc")])
def test_a_split_that_keeps_half_or_cannot_is_that_of_the_first_release(copies, share, digest):
    split = make_split(rows_of(list(product("abcde", "vwxyz")) * copies), ShareConfig(unseen_share=share), 0)
    assert hashlib.sha256(str([row.split for row in split]).encode()).hexdigest()[:8] == digest
