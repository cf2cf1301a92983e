import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_models.errors import InputError
from czsl_models.evaluation.ranking import SMALL_K, GroupedTopK


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 999), st.integers(1, 900), st.integers(1, 5), st.integers(1, 6), st.booleans(), st.booleans())
def test_the_best_of_each_group_are_those_that_sorting_finds(seed, columns, groups, count, ties, in_runs):
    random = torch.Generator().manual_seed(seed)
    of_column = torch.randint(groups, (columns,), generator=random)
    of_column = of_column.sort().values if in_runs else of_column
    scores = torch.randn(5, columns, generator=random)
    scores = scores.round() if ties else scores
    before = scores.clone()
    found = GroupedTopK(of_column, groups + 1).best(scores, count)  # the last group is empty
    assert torch.equal(scores, before)
    assert len(found) == groups + 1
    for group, top in enumerate(found):
        padded = torch.cat([scores[:, of_column == group], torch.full((5, count), -math.inf)], dim=1)
        assert torch.equal(top.scores, padded.sort(descending=True).values[:, :count].double())
        real = top.scores.isfinite()
        assert torch.equal(scores.gather(1, top.columns)[real].double(), top.scores[real])
        assert (of_column[top.columns[real]] == group).all()
        assert all(len(set(row[mask].tolist())) == mask.sum() for row, mask in zip(top.columns, real, strict=True))


@pytest.mark.parametrize("count", [2, SMALL_K])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_one_score_that_is_no_number_is_refused_in_any_part(count, value):
    scores = torch.randn(9, 300_000)
    scores[8, 1234] = value
    with pytest.raises(InputError, match="NaN or infinite"):
        GroupedTopK(torch.arange(300_000) % 2, 2).best(scores, count)
