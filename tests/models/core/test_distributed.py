import torch
from torch import nn

from czsl_models.core.distributed import BatchNorm

FEATURES = 3 + 2 * torch.randn(7, 4, generator=torch.Generator().manual_seed(0))


def test_it_equals_torchs_in_values_gradients_and_running_statistics():
    def results(norm):
        output = norm(features := FEATURES.clone().requires_grad_())
        (gradient,) = torch.autograd.grad(output, features, FEATURES.cos())
        return output, gradient, norm.running_mean, norm.running_var, norm.eval()(FEATURES)

    torch.testing.assert_close(results(BatchNorm(4)), results(nn.BatchNorm1d(4)))


def test_a_pass_of_one_picture_uses_the_running_statistics_and_leaves_them():
    (norm := BatchNorm(4))(FEATURES)
    expected = norm.eval()(FEATURES[:1])
    torch.testing.assert_close(norm.train()(FEATURES[:1]), expected)
    torch.testing.assert_close(norm.eval()(FEATURES[:1]), expected)
