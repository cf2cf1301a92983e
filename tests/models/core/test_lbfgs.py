import subprocess
import sys

import torch

from czsl_models.core.lbfgs import minimise


def rosenbrock(point):
    return (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2


def test_it_takes_the_very_steps_of_torchs_own_optimizer():
    ours, theirs = (torch.tensor([-1.2, 1.0], requires_grad=True) for _ in range(2))
    optimizer = torch.optim.LBFGS([theirs], max_iter=12, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = rosenbrock(theirs)
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
    with torch.no_grad():
        minimise(lambda: rosenbrock(ours), [ours], iterations=12)
    assert torch.equal(ours, theirs)
    assert rosenbrock(ours) < 2


def test_it_does_not_import_torchs_compiler():
    code = (
        "import sys, torch; from czsl_models.core.lbfgs import minimise; x = torch.ones(1, requires_grad=True);"
        "minimise(lambda: x @ x, [x], 5); assert x < 0.1 and 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
