import math

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_models.evaluation.tiers import Tiers


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 999), st.integers(1, 900), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_searching_the_best_blocks_equals_sorting_each_tier(seed, columns, tiers, count, ties):
    random = torch.Generator().manual_seed(seed)
    of_column = torch.randint(tiers, (columns,), generator=random)
    scores = torch.randn(5, columns, generator=random)
    scores = scores.round() if ties else scores
    found = Tiers(of_column, tiers + 1).best(scores, count)  # the last tier is empty
    assert len(found) == tiers + 1
    for tier, top in enumerate(found):
        padded = torch.cat([scores[:, of_column == tier], torch.full((5, count), -math.inf)], dim=1)
        assert torch.equal(top.scores, padded.sort(descending=True).values[:, :count].double())
        real = top.scores.isfinite()
        assert torch.equal(scores.gather(1, top.columns)[real].double(), top.scores[real])
        assert (of_column[top.columns[real]] == tier).all()
        assert all(len(set(row[mask].tolist())) == mask.sum() for row, mask in zip(top.columns, real, strict=True))
