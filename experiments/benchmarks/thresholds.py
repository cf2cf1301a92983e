"""How often a threshold misses its precision, in simulated held-out pictures whose true precision is known.

python -m experiments.benchmarks.thresholds
"""

from collections.abc import Callable

import numpy as np
import tyro

from czsl_models.saved.tagging_results import threshold_for
from czsl_models.tagging.rates import Hits, thresholds

Curve = Callable[[np.ndarray, float], np.ndarray]  # an answer's chance to be right, from its rank in 0..1 and the goal

CURVES: dict[str, Curve] = {
    "level, just under the goal": lambda rank, goal: np.full_like(rank, goal - 0.001),
    "rising, then level under the goal": lambda rank, goal: (goal - 0.005) * np.minimum(0.5 + rank, 1),
    "level, well over the goal": lambda rank, goal: np.full_like(rank, (1 + goal) / 2),
    "a good model": lambda rank, goal: 1 - 0.6 * (1 - rank) ** 4,
    "a good model, 2% wrong labels": lambda rank, goal: 0.98 - 0.6 * (1 - rank) ** 4,
}


def simulate(curve: Curve, goal: float, pictures: int, draws: int) -> tuple[float, float]:
    """The percentage of draws whose threshold misses the goal, and the mean percentage of answers that are accepted."""
    random, misses, coverage = np.random.default_rng(0), 0, 0.0
    for _ in range(draws):
        ranks = random.random(pictures)
        hits = Hits(random.random(pictures) < curve(ranks, goal), np.ones(pictures), np.arange(pictures))
        threshold = threshold_for(thresholds(hits, ranks, np.ones(pictures, bool)), 100 * goal)
        if threshold:
            misses += int(curve(np.linspace(threshold.probability, 1, 1000), goal).mean() < goal)
            coverage += threshold.coverage
    return 100 * misses / draws, coverage / draws


def main(goals: tuple[float, ...] = (0.8, 0.95), pictures: tuple[int, ...] = (1000,), draws: int = 200) -> None:
    print("precision | goal | pictures | draws that miss | accepted")
    for name, curve in CURVES.items():
        for goal in goals:
            for count in pictures:
                misses, coverage = simulate(curve, goal, count, draws)
                print(f"{name} | {goal:.0%} | {count:,} | {misses:.1f} | {coverage:.0f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
