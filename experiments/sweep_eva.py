"""Search EVA's settings, evaluate the best trials and save the winner.

    python experiments/sweep_eva.py                         # the demo, on synthetic pictures
    python experiments/sweep_eva.py --data photos/ --trials 20 --epochs 10

It takes every option of `czsl sweep eva`; `--help` lists them.
"""

import checkout  # noqa: F401

from czsl_models import SearchSpace
from czsl_models.eva import EvaConfig
from czsl_platform import sweep_main


def search_space(model: EvaConfig) -> SearchSpace:
    """EVA's own space: the learning rate, r, K, alpha, both lambdas and beta. Any setting can join it by its name."""
    return (
        model.search_space()
        | {
            # With `from czsl_models import Choice, Range`:
            # "model.rank": Choice(16, 32),
            # "model.logit_scale": Range(10, 100, log=True),
        }
    )


if __name__ == "__main__":
    raise SystemExit(sweep_main("eva", search_space))
