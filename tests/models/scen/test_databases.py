from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_models.scen.databases import NONE, draw_companions

#         0       1       2       3       4       5
LABELS = [(0, 0), (1, 1), (0, 1), (1, 1), (2, 2), (0, 0)]


@pytest.mark.parametrize(
    ("database", "anchor", "eligible"),
    [
        ("same_state", 0, {2, 5}),
        ("same_state", 4, {4}),
        ("same_object", 2, {1, 3}),
        ("irrelevant", 0, {1, 3, 4}),
        ("irrelevant", 2, {4}),
        ("other_state", 1, {0, 2, 4, 5}),
    ],
)
def test_each_eligible_picture_is_equally_likely(database, anchor, eligible):
    random = np.random.default_rng(0)
    draws = Counter(getattr(draw_companions(LABELS, 1, random), database)[anchor].item() for _ in range(600))
    assert draws == pytest.approx(dict.fromkeys(eligible, 600 / len(eligible)), rel=0.2)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=12))
def test_every_companion_is_eligible_and_none_is_missing_needlessly(labels):
    companions = draw_companions(labels, 4, np.random.default_rng(0))
    for anchor, (state, obj) in enumerate(labels):
        others = {number: label for number, label in enumerate(labels) if number != anchor}
        assert companions.same_state[anchor] in ([n for n, (s, _) in others.items() if s == state] or [anchor])
        assert companions.same_object[anchor] in ([n for n, (_, o) in others.items() if o == obj] or [anchor])
        assert companions.other_state[anchor] in ([n for n, (s, _) in others.items() if s != state] or [NONE])
        assert set(companions.irrelevant[anchor]) <= (
            {n for n, (s, o) in others.items() if s != state and o != obj} or {NONE}
        )
