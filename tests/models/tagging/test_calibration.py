import pytest
import torch
import torch.nn.functional as F

from czsl_models.saved.probabilities import Calibrator, PairCounts, PairPrior, Scores, offsets, with_shared_object
from czsl_models.saved.tagging_results import Calibration, Roles
from czsl_models.tagging.calibration import FoldSample, fit_prior, with_floor

GRID = torch.cartesian_prod(torch.arange(6), torch.arange(8))


@pytest.fixture
def counts():
    torch.manual_seed(0)
    drawn = GRID[torch.multinomial(1 / (1 + torch.randperm(48)) ** 1.3, 200, replacement=True)]
    return PairCounts.of(drawn, 6, 8)


def test_the_prior_gives_unseen_pairs_their_share_and_has_a_floor(counts):
    def share(pairs, **values):
        added = offsets(counts, pairs, Calibration(prior_scale=1, prior_weights=(1, 1, 1), **values))
        return added.exp()[counts.unseen(pairs)].sum().item()

    unseen = counts.unseen(GRID)
    nearly_full = torch.cat([GRID[~unseen], GRID[unseen][:1]])
    assert share(GRID, new_share=0.3) == pytest.approx(0.3)
    assert share(GRID, new_share=0) == pytest.approx(0.1)
    assert share(nearly_full, new_share=0) == pytest.approx(1 / len(nearly_full))
    assert share(GRID, new_share=0, least_share=0) == pytest.approx(0, abs=1e-8)
    assert share(torch.cat([GRID, torch.tensor([[6, 0], [7, 9]])]), new_share=0.3) == pytest.approx(0.3)


def test_the_fit_finds_the_scores_scale_the_prior_and_a_preference_for_seen_pairs(counts):
    truth, unseen = Calibration(prior_scale=1, prior_weights=(1, 1, 1), new_share=0.2), counts.unseen(GRID)
    labels = torch.multinomial(offsets(counts, GRID, truth).exp(), 4000, replacement=True)
    likelihoods = 2 * (2 * F.one_hot(labels, 48) + torch.randn(4000, 48))
    sample = FoldSample(
        5 * (likelihoods - 3 * unseen),
        F.one_hot(labels, 48).bool(),
        unseen[labels],
        torch.ones(4000).bool(),
        GRID,
        counts,
        False,
    )
    fitted = fit_prior([sample], 0.2).calibration
    assert fitted.temperature == pytest.approx(5, rel=0.1)
    assert fitted.prior_weights == pytest.approx((1, 1, 1), abs=0.2)
    assert fitted.unseen_bonus == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    ("states", "separation", "floor"),
    [(4, 6, 0.1), (2, 6, 0.1), (4, 2, 0.02), (2, 2, 0)],
    ids=["an easy grid", "an easy grid of two states", "a hard grid", "an object that has one state"],
)
def test_the_floor_is_lowered_only_as_far_as_it_costs_right_answers(states, separation, floor):
    """The grid has four objects and lacks its first pair. The scores are log likelihoods."""
    torch.manual_seed(0)
    grid = torch.cartesian_prod(torch.arange(states), torch.arange(4))
    labels = torch.randint(1, len(grid), [4000])
    is_right = F.one_hot(labels)
    counts = PairCounts.of(grid[labels], states, 4)
    scores = separation * (separation * is_right + torch.randn(is_right.shape))
    sample = FoldSample(scores, is_right.bool(), labels == 0, labels > 0, grid, counts, False)
    assert with_floor(Calibration(prior_scale=1, least_share=0), [sample]).least_share == floor


def test_no_floor_is_kept_that_turns_wrong_answers_into_impossible_ones():
    """The first object has only the second state. One picture in twenty looks like another pair, or like that hole."""
    grid = torch.cartesian_prod(torch.arange(2), torch.arange(4))
    labels = torch.arange(1, 8).repeat(200)
    is_right = F.one_hot(labels)
    scores = 20.0 * is_right
    scores[::20] = 20.0 * F.one_hot(labels[::20] % 7 + 1, 8) + 22.0 * F.one_hot(torch.tensor(0), 8)
    counts = PairCounts.of(grid[labels], 2, 4)
    sample = FoldSample(scores, is_right.bool(), labels == 0, labels > 0, grid, counts, False)
    assert with_floor(Calibration(prior_scale=1, least_share=0), [sample]).least_share == 0


def test_attributes_share_their_objects_and_keep_their_states_given_an_object():
    torch.manual_seed(0)
    own = [torch.randn(4, states * 8).log_softmax(1) for states in (6, 2)]
    shared = with_shared_object(own, 8, [0.5, 0.5])
    before, after = ([each.exp().view(4, -1, 8) for each in logs] for logs in (own, shared))
    objects = F.normalize((before[0].sum(1) * before[1].sum(1)).sqrt(), p=1)
    for old, new in zip(before, after, strict=True):
        torch.testing.assert_close(new, old / old.sum(1, keepdim=True) * objects[:, None])
    priors = [PairPrior(pairs, torch.zeros(len(pairs)), temperature=1, vote=0.5) for pairs in (GRID, GRID[:16])]
    columns = Calibrator(Roles((0, 1), 2, ()), [6, 2, 8], priors)(Scores(own)).columns
    found = [column.probabilities for column in columns]
    torch.testing.assert_close(found, [after[0].sum(2), after[1].sum(2), objects])
