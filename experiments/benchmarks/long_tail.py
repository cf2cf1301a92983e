"""Whether a fit keeps its promises: draws from a set of photographs, each tested on groups that it never saw.

python -m experiments.benchmarks.long_tail set-cards vegnet
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro
from scipy.optimize import brentq

from czsl_models.core.devices import CPU
from czsl_models.core.model_config import model_config_class
from czsl_models.core.settings import Settings, inference_variants
from czsl_models.data.config import TableConfig
from czsl_models.data.label_table import Column, LabelTable
from czsl_models.data.load import load_table
from czsl_models.data.splits.components import linked
from czsl_models.inference.candidates import Chooser
from czsl_models.inference.observing import observe
from czsl_models.saved.model import SavedModel
from czsl_models.saved.tagging_results import NO_SHOTS, Accuracies, Shots
from czsl_models.tagging.shipping import cross_validate, ship
from czsl_models.tagging.shots import with_shots_grouped
from czsl_models.tagging.training import first_pairs

Shape = Literal["zipf", "grid"]

DRAWN_GROUPS, EXPONENT, LACKING = 0.6, 1.5, 0.2
PRECISIONS = (0.8, 0.9, 0.95)


def draw(whole: LabelTable, shape: Shape, size: int, seed: int) -> tuple[LabelTable, LabelTable, np.ndarray]:
    """About `size` pictures to fit on; and the other groups' pictures, with weights that give them the same mixture.

    A grid's lacking pairs have the weight of any other among the later pictures.
    """
    random, pictures = np.random.default_rng(seed), first_pairs(whole)[0]
    is_early = np.zeros(len(pictures), bool)
    for rows in linked(pictures.digests, pictures.groups):
        is_early[rows] = random.random() < DRAWN_GROUPS
    rank_of = dict(zip(pictures.pairs, 1 + random.permutation(len(pictures.pairs)), strict=True))
    ranks, sizes = np.array([rank_of[label] for label in pictures.labels]), Counter(pictures.labels)
    if shape == "zipf":
        head = brentq(lambda k: np.minimum(1, (k / ranks[is_early]) ** EXPONENT).sum() - size, 1e-3, len(rank_of))
        chances = later_weights = np.minimum(1, (head / ranks) ** EXPONENT)
    else:
        later_weights = 1 / np.array([sizes[label] for label in pictures.labels])
        chances = later_weights * (ranks > LACKING * len(rank_of))
        chances *= size / chances[is_early].sum()
    drawn, later = np.flatnonzero(is_early & (random.random(len(pictures)) < chances)), np.flatnonzero(~is_early)
    left = Counter(pictures.labels[row] for row in later)
    weights = later_weights[later] * [sizes[pictures.labels[row]] / left[pictures.labels[row]] for row in later]
    return *early_and_later(whole, drawn.tolist(), later.tolist()), weights


def early_and_later(whole: LabelTable, early: Sequence[int], later: Sequence[int]) -> tuple[LabelTable, LabelTable]:
    """As a fit would read the early rows, with only their own names, and as `czsl evaluate` would read the later."""

    def renamed(column: Column, names: list[int]) -> Column:
        place = {name: position for position, name in enumerate(names)}
        values = tuple(labels and tuple(sorted(map(place.__getitem__, labels))) for labels in column.values)
        return replace(column, names=tuple(column.names[name] for name in names), values=values)

    first, second = whole.take(early), whole.take(later)
    known = [sorted({name for labels in column.values for name in labels or ()}) for column in first.columns]
    every = [
        [*names, *sorted(set(range(len(column.names))) - set(names))]
        for column, names in zip(whole.columns, known, strict=True)
    ]
    first = replace(first, columns=tuple(map(renamed, first.columns, known)))
    return first, replace(second, columns=tuple(map(renamed, second.columns, every)))


def fit_settings(model: str, backbone: str, size: int, pictures: int) -> Settings:
    config = model_config_class(model)()
    defaults = {**config.defaults, **config.defaults_in_fit(pictures), "pictures.size": size}
    return Settings(model=config, backbone=backbone).replace(defaults)


def fitted(settings: Settings, table: LabelTable, shots: Shots = NO_SHOTS) -> tuple[SavedModel, Accuracies]:
    """The model that a fit would ship, and its promise."""
    validation = cross_validate(inference_variants(settings, {}), table, CPU, shots)
    if not validation:
        raise ValueError("the table is too small for folds")
    return ship(validation.settings, with_shots_grouped(table, shots), validation.rules, CPU), validation.expected


def later_figures(saved: SavedModel, later: LabelTable, weights: np.ndarray) -> dict[str, float]:
    outcomes, is_unfamiliar = observe(saved, later, "open")
    assert is_unfamiliar is not None
    answers, pair = [*outcomes.columns, outcomes.overall], outcomes.overall

    def mean(values: np.ndarray, among: np.ndarray | bool = True) -> float:
        return float(100 * np.average(values, weights=weights * among)) if np.any(among) else np.nan

    figures = {"accuracy": mean(pair.is_right), "confidence": mean(pair.confidence), "unfamiliar": mean(is_unfamiliar)}
    figures["known"] = mean(pair.is_right, outcomes.is_seen_pair)
    figures["lacking"] = mean(pair.is_right, ~outcomes.is_seen_pair)
    for precision in PRECISIONS:
        thresholds = Chooser(saved, "open").thresholds(precision).answers
        accepted = [
            (answer.confidence >= least) & ~is_unfamiliar for answer, least in zip(answers, thresholds, strict=True)
        ]
        reached = [
            mean(answer.is_right, taken) >= 100 * precision
            for answer, taken in zip(answers, accepted, strict=True)
            if taken.any()
        ]
        figures |= {f"thresholds at {precision}": len(reached), f"kept at {precision}": sum(reached)}
        figures[f"objects accepted at {precision}"] = mean(accepted[1])
    return figures


def main(
    photos: list[Path],
    /,
    shape: Shape = "zipf",
    pictures: int = 200,
    seeds: tuple[int, int] = (0, 20),
    model: str = "stack",
    backbone: str = "resnet18.a1_in1k",
    size: int = 96,
) -> None:
    """Print the means over the draws of each set.

    Args:
        photos: Labelled sets of photographs.
        shape: Zipf's law over the pairs, or a balanced grid that lacks a fifth of them.
        pictures: About how many a draw has.
        seeds: The first seed, and the one after the last.
        model: The model to fit.
        backbone: It should be weak enough to make errors.
        size: Of the pictures, in pixels.
    """
    logging.disable(logging.WARNING)
    for folder in photos:
        whole, rows = load_table(TableConfig(data=str(folder))), []
        for seed in range(*seeds):
            early, later, weights = draw(whole, shape, pictures, seed)
            saved, expected = fitted(fit_settings(model, backbone, size, len(early)), early)
            row: dict[str, float | None] = {**later_figures(saved, later, weights)}
            accuracy, confidence = row["accuracy"] or 0, row["confidence"] or 0
            low, high = expected.interval["all"] or (0, 100)
            row |= {"promised": expected.all, "interval's width": high - low, "held": low <= accuracy <= high}
            row["confidence's distance"] = abs(confidence - accuracy)
            rows.append(row | {"new pairs": expected.new_pairs, "new names": expected.new_names})
        print(f"{whole.name}, {len(rows)} draws:\n{pd.DataFrame(rows).mean().round(2).to_string()}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
