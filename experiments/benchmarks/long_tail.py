"""Whether a fit keeps its promises: draws from a set of photographs, each tested on groups that it never saw.

python -m experiments.benchmarks.long_tail set-cards vegnet
"""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
import tyro
from scipy.optimize import brentq

from czsl_models.core.devices import CPU
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model_config import model_config_class
from czsl_models.core.saving import SavedModel
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset, Split
from czsl_models.data.listing import Listing, Row
from czsl_models.data.load import assemble, load_pictures
from czsl_models.data.splits.components import linked
from czsl_models.data.splits.folds import subset
from czsl_models.inference.candidates import Chooser, Probabilities
from czsl_models.tagging.shipping import cross_validate, ship
from czsl_platform.execution.evaluator import inference_variants

Shape = Literal["zipf", "grid"]

DRAWN_GROUPS, EXPONENT, LACKING = 0.6, 1.5, 0.2
PRECISIONS = (0.8, 0.9, 0.95)


def draw(whole: Dataset, shape: Shape, size: int, seed: int) -> tuple[Dataset, Split, np.ndarray]:
    """About `size` pictures to fit on; and the other groups' pictures, with weights that give them the same mixture.

    A grid's lacking pairs have the weight of any other among the later pictures.
    """
    random, pictures = np.random.default_rng(seed), whole.splits["train"]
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
    return as_dataset(whole, subset(pictures, drawn.tolist())), subset(pictures, later.tolist()), weights


def as_dataset(whole: Dataset, part: Split) -> Dataset:
    """With only the names that these pictures have."""
    states, objects = whole.names
    rows = zip(part.paths, part.labels, part.groups, part.digests, strict=True)
    listed = [Row("", path, states[s], objects[o], "train", group, digest) for path, (s, o), group, digest in rows]
    return assemble(Listing(whole.name, listed))


def fit_settings(model: str, backbone: str, size: int, pictures: int) -> Settings:
    config = model_config_class(model)()
    own = {**config.defaults, **config.defaults_in_fit(pictures), "pictures.size": size}
    return Settings(model=config, backbone=backbone).replace(own)


@torch.no_grad()
def probabilities(chooser: Chooser, pictures: Split) -> Probabilities:
    """As `czsl predict` gives them, but from stored features."""
    inputs = as_tensor(chooser.first.model.inputs(replace(pictures, tags=())))
    return chooser.of_inputs(inputs, chooser.first.model.embed(inputs))


def later_figures(saved: SavedModel, whole: Dataset, later: Split, weights: np.ndarray) -> dict[str, float]:
    chooser = Chooser(saved, "open")
    found, truth = probabilities(chooser, later), np.array([np.ravel(whole.named(each)) for each in later.all_tags()])
    best, columns = found.log_of_pairs.max(1)
    states, objects = map(np.array, chooser.names)
    pairs = np.array(chooser.first.pairs)[columns]
    right = np.stack(
        [
            states[found.labels[0].argmax(1)] == truth[:, 0],
            objects[found.labels[1].argmax(1)] == truth[:, 1],
            (states[pairs[:, 0]] == truth[:, 0]) & (objects[pairs[:, 1]] == truth[:, 1]),
        ]
    )
    seen = {(states[state], objects[obj]) for state, obj in saved.model.vocabulary.seen}
    is_seen = np.array([tuple(each) in seen for each in truth])

    def mean(values: np.ndarray, among: np.ndarray | bool = True) -> float:
        return float(100 * np.average(values, weights=weights * among)) if np.any(among) else np.nan

    assert found.unfamiliar is not None
    figures = {"accuracy": mean(right[2]), "confidence": mean(best.exp().numpy())}
    figures |= {"known": mean(right[2], is_seen), "lacking": mean(right[2], ~is_seen)}
    figures["unfamiliar"] = mean(found.unfamiliar.numpy())
    for precision in PRECISIONS:
        accepted = found.accepted(chooser.thresholds(precision)).numpy().T
        reached = [
            mean(own, taken) >= 100 * precision for own, taken in zip(right, accepted, strict=True) if taken.any()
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
        whole, rows = load_pictures(DataConfig(data=str(folder))), []
        for seed in range(*seeds):
            data, later, weights = draw(whole, shape, pictures, seed)
            settings = fit_settings(model, backbone, size, len(data.splits["train"]))
            found = cross_validate(inference_variants(settings, {}), data, None, 0, CPU)
            assert found
            promise = found.forecast.all
            assert promise
            row = later_figures(ship(settings.replace(found.params), data, found.rules, CPU), whole, later, weights)
            low, high = promise.interval
            row |= {"promised": promise.value, "interval's width": high - low, "held": low <= row["accuracy"] <= high}
            row |= {"confidence's distance": abs(row["confidence"] - row["accuracy"])}
            rows.append(row | {"new pairs": found.forecast.new_pairs, "new names": found.forecast.new_names})
        print(f"{whole.name}, {len(rows)} draws:\n{pd.DataFrame(rows).mean().round(2).to_string()}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
