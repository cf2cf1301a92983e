import pytest
import torch

from czsl_models.baselines.equations import Labels
from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Vocabulary
from czsl_models.stack.members import GdaMember, solve_covariance
from czsl_models.tagging.sets import fit_set_heads, head_from_names


@pytest.mark.parametrize("pictures", [5, 40])
def test_either_system_gives_the_inverse_of_the_shrunk_covariance(pictures):
    torch.manual_seed(0)
    residuals, rows = torch.randn(pictures, 16), torch.randn(3, 16)
    covariance = residuals.T @ residuals / pictures
    shrunk = 0.6 * covariance + 0.4 * covariance.diag().mean() * torch.eye(16)
    torch.testing.assert_close(solve_covariance(residuals, rows, 0.4), rows @ shrunk.inverse(), atol=1e-4, rtol=0)


def test_a_name_with_no_picture_gets_the_mean_logit_of_the_others():
    torch.manual_seed(0)
    member = GdaMember(16, Vocabulary(("a",), ("cup", "hat", "shoe"), ()))
    labels = Labels(torch.ones(6, 1), torch.eye(3)[[0, 0, 0, 0, 1, 1]])
    member.fit(torch.randn(6, 16), labels, 0.4)
    member.stay_neutral(labels)
    logits = member(torch.randn(4, 16), Primitives(torch.zeros(3, dtype=torch.long), torch.arange(3))).objects
    torch.testing.assert_close(logits[:, 2], logits[:, :2].mean(1))


def test_a_set_starts_from_its_names_and_keeps_one_that_no_label_has():
    torch.manual_seed(0)
    prompts = torch.eye(200)[:4]  # of three names, and of nothing
    start = head_from_names(prompts, 100.0, 200)
    features = 0.1 * prompts[torch.arange(42) % 3] + 0.005 * torch.randn(42, 200)
    has_name = torch.eye(3, dtype=torch.bool)[torch.arange(42) % 3]
    (alone,) = fit_set_heads(features, has_name, torch.zeros(42, dtype=torch.bool), [0.15], start)
    assert torch.equal(alone.scores(features) > 0.5, has_name)

    def share_given_the_last_name(start):
        (head,) = fit_set_heads(features, has_name, ~has_name[:, 2], [0.15], start)
        return (head.scores(features[has_name[:, 2]])[:, 2] > 0.5).float().mean()

    assert share_given_the_last_name(None) == 0
    assert share_given_the_last_name(start) > 0.8
