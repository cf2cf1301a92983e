"""Estimating a refit's accuracy on seen pairs, from two models that each train on half of every pair's pictures.

A fold's model has fewer seen pairs to tell apart, so its accuracy can overestimate the refit's.
"""

from dataclasses import replace

import numpy as np
import torch

from czsl_models.core.results import Refit
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.data.splits.folds import halves
from czsl_models.evaluation.intervals import Estimate
from czsl_models.evaluation.jackknife import accuracy_jackknife
from czsl_models.evaluation.scoring import Features, Scorer, embed_candidates
from czsl_models.training.refit import refit


def accuracy_in_halves(settings: Settings, dataset: Dataset, choices: Refit, device: torch.device) -> Estimate | None:
    """Train on each half and test on the other. None if no pair has pictures in both."""
    first, second = halves(dataset.splits["train"], settings.seed)
    if not set(first.pairs) & set(second.pairs):
        return None
    labels, hits = [], []
    for train, test in ((first, second), (second, first)):
        model = refit(settings, replace(dataset, splits={"train": train}), choices, device).model.eval()
        grid = embed_candidates(model, test, "open")
        scorer = Scorer(model, Features(model, test), test.labels, grid)
        scores, columns = scorer.sample_as_refit(choices.bias["open"], dataset.photographed)
        labels.append(np.array(grid.pairs)[columns.cpu().numpy()])
        hits.append((scores.argmax(1) == columns).cpu().numpy())
    return Estimate.of(accuracy_jackknife(np.concatenate(labels), np.concatenate(hits)), "accuracy")
