"""Checks of a fitted model on later pictures: which are unfamiliar, what empty cells cost, and one label alone.

python -m experiments.benchmarks.tagger unfamiliar chop set-cards vegnet
python -m experiments.benchmarks.tagger empty-cells set-cards
python -m experiments.benchmarks.tagger one-label clothes --group-column sender --unlabelled "Not sure,Skip,Other"
"""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from czsl_models.core.devices import CPU
from czsl_models.core.model import build_model
from czsl_models.core.model_config import SIGLIP
from czsl_models.data.config import TableConfig
from czsl_models.data.label_table import Column, LabelTable
from czsl_models.data.load import load_table
from czsl_models.data.splits.components import component_numbers
from czsl_models.data.splits.folds import picture_folds
from czsl_models.inference.observing import observe
from czsl_models.inference.prediction import Predictor
from czsl_models.tagging.measuring import Measures
from czsl_models.tagging.shots import find_shots
from czsl_models.tagging.training import embed, first_pairs, pair_labels
from experiments.benchmarks.long_tail import early_and_later, fit_settings, fitted

HEADERS, EMPTIED = ("colour", "shading", "count", "shape"), 0.2


def unfamiliar(
    photos: list[Path],
    /,
    model: str = "stack",
    backbone: str = SIGLIP,
    size: int = 144,
    pictures: int | None = None,
) -> None:
    """Fit on two thirds of each set's groups, and count the unfamiliar pictures of the rest and of the other sets.

    With `pictures`, only a random sample of so many is fitted on.
    """
    tables = [load_table(TableConfig(data=str(folder))) for folder in photos]
    for whole in tables:
        early, later = _thirds(whole)
        early = np.random.default_rng(0).permutation(early)[:pictures].tolist() if pictures else early
        to_fit, to_test = early_and_later(whole, early, later)
        saved, _ = fitted(fit_settings(model, backbone, size, len(to_fit)), to_fit)
        tried = {"its later pictures": to_test}
        for other in (table for table in tables if table is not whole):
            unknown = tuple(replace(column, values=(None,) * len(other)) for column in to_fit.columns)
            tried[other.name] = replace(other, columns=unknown)
        marks = {name: np.asarray(observe(saved, table, "open").is_unfamiliar) for name, table in tried.items()}
        blanks = [Image.new("RGB", (224, 224), colour) for colour in ("white", "black", "grey", "red", "beige")]
        marks["blank pictures"] = Predictor(saved).tag(blanks)["unfamiliar"].to_numpy(bool)
        shares = "; ".join(f"{name} {is_unfamiliar.mean():.1%}" for name, is_unfamiliar in marks.items())
        print(f"fitted on {whole.name}: {shares}", flush=True)


def empty_cells(photos: Path, /, backbone: str = SIGLIP, size: int = 144) -> None:
    """Fit on set-cards as four columns, whole and with a fifth of the cells emptied, and test each label."""
    whole, random = load_table(TableConfig(data=str(photos))), np.random.default_rng(0)
    pairs = zip(*(map(column.text, column.values) for column in whole.columns), strict=True)
    words = np.array([" ".join(pair).removesuffix("s").split() for pair in pairs])
    columns = []
    for header, cells in zip(HEADERS, words.T, strict=True):
        names, values = np.unique(cells, return_inverse=True)
        columns.append(
            Column(header=header, kind="one", names=tuple(names.tolist()), values=tuple(zip(values.tolist())))
        )
    early, later = early_and_later(replace(whole, columns=tuple(columns)), *_thirds(whole))
    for share in (0, EMPTIED):
        emptied = tuple(
            replace(column, values=tuple(None if random.random() < share else labels for labels in column.values))
            for column in early.columns
        )
        saved, _ = fitted(fit_settings("stack", backbone, size, len(early)), replace(early, columns=emptied))
        accuracies = [verdicts.is_right.mean() for verdicts in observe(saved, later, "open").outcomes.columns]
        print(f"{share:.0%} emptied:", "; ".join(map("{} {:.1%}".format, HEADERS, accuracies)), flush=True)


def one_label(
    photos: Path,
    /,
    label: str = "label",
    group_column: str | None = None,
    unlabelled: str = "",
    backbone: str = SIGLIP,
    size: int = 144,
) -> None:
    """Fit one column on two thirds of the groups, and test it on the rest, beside a tuned logistic regression."""
    config = {"data": str(photos), "label": label, "group_column": group_column, "unlabelled": unlabelled}
    whole = load_table(TableConfig.parse(config))
    early, later = early_and_later(whole, *_thirds(whole))
    settings = fit_settings("stack", backbone, size, len(early))
    saved, expected = fitted(settings, early, find_shots(build_model(settings, first_pairs(early)[1], CPU), early))
    measures = Measures(later, observe(saved, later, "open").outcomes, np.ones(len(later)))
    print(f"Promised: {expected.labels[label]}\nLater: {measures.accuracies().labels[label]}")
    features = [embed(saved.model, first_pairs(table)[0]).features for table in (early, later)]
    labels, later_labels = (pair_labels(table, None)[:, 1].numpy() for table in (early, later))
    for name, view in (("the last feature", saved.model.pooled), ("all of stack's features", lambda whole: whole)):
        # The rotation onto the principal axes changes no result, and makes wide features quicker to fit.
        prepare = make_pipeline(StandardScaler(), PCA()).fit(view(features[0]).numpy())
        inputs, later_inputs = (prepare.transform(view(part).numpy()) for part in features)
        search = GridSearchCV(LogisticRegression(max_iter=300), {"C": np.logspace(-4, 1, 6)}, cv=GroupKFold(5))
        search.fit(inputs, labels, groups=component_numbers(early.pictures))
        is_right = search.predict(later_inputs) == later_labels
        lead = measures.hits(measures.outcomes.overall).lead_over(is_right)
        print(f"logistic regression on {name}, {search.best_params_}: {is_right.mean():.1%}; stack leads by {lead}")


def _thirds(whole: LabelTable) -> tuple[list[int], list[int]]:
    """The rows of two thirds of the groups, and of the rest."""
    first, second, third = picture_folds(first_pairs(whole)[0], 3, seed=1)
    return first + second, third


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    tyro.extras.subcommand_cli_from_dict({"unfamiliar": unfamiliar, "empty-cells": empty_cells, "one-label": one_label})
