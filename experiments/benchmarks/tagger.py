"""Two checks of a fitted model on later pictures: which ones are unfamiliar, and what empty cells cost.

python -m experiments.benchmarks.tagger unfamiliar chop set-cards vegnet
python -m experiments.benchmarks.tagger empty-cells set-cards
"""

import logging
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from czsl_models.core.devices import CPU
from czsl_models.core.model_config import SIGLIP
from czsl_models.core.saving import SavedModel
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset, Split
from czsl_models.data.listing import Listing, Row
from czsl_models.data.load import assemble, load_pictures
from czsl_models.data.splits.folds import picture_folds, subset
from czsl_models.inference.candidates import Chooser
from czsl_models.inference.prediction import Predictor
from czsl_models.tagging.shipping import cross_validate, ship
from czsl_platform.execution.evaluator import inference_variants
from czsl_platform.workflows.fit_setup import CPU_SIZE
from experiments.benchmarks.long_tail import as_dataset, fit_settings, probabilities

HEADERS, EMPTIED = ("colour", "shading", "count", "shape"), 0.2


def unfamiliar(
    photos: list[Path],
    /,
    model: str = "stack",
    backbone: str = SIGLIP,
    size: int = CPU_SIZE,
    pictures: int | None = None,
) -> None:
    """Fit on two thirds of each set's groups, and count the unfamiliar pictures of the rest and of the other sets.

    With `pictures`, only a random sample of so many is fitted on.
    """
    sets = [load_pictures(DataConfig(data=str(folder))) for folder in photos]
    for whole in sets:
        early, later = _early_and_later(whole)
        if pictures:
            early = subset(early, np.random.default_rng(0).permutation(len(early))[:pictures].tolist())
        saved = _fitted(as_dataset(whole, early), model, backbone, size)
        tried = {"its later pictures": later} | {each.name: each.splits["train"] for each in sets if each is not whole}
        marks = {name: np.asarray(probabilities(Chooser(saved, "open"), own).unfamiliar) for name, own in tried.items()}
        blanks = [Image.new("RGB", (224, 224), colour) for colour in ("white", "black", "grey", "red", "beige")]
        marks["blank pictures"] = Predictor(saved).tag(blanks)["unfamiliar"].to_numpy(bool)
        print(
            f"fitted on {whole.name}:", "; ".join(f"{name} {own.mean():.1%}" for name, own in marks.items()), flush=True
        )


def empty_cells(photos: Path, /, backbone: str = SIGLIP, size: int = CPU_SIZE) -> None:
    """Fit on set-cards as four columns, whole and with a fifth of the cells emptied, and test each label."""
    whole, random = load_pictures(DataConfig(data=str(photos))), np.random.default_rng(0)
    early, later = _early_and_later(whole)

    def cells(pictures: Split) -> np.ndarray:
        words = (" ".join(np.ravel(whole.named(tags))).removesuffix("s") for tags in pictures.all_tags())
        return np.array([each.split() for each in words])

    for share in (0, EMPTIED):
        kept = [tuple((str(word),) * bool(random.random() >= share) for word in row) for row in cells(early)]
        described = zip(early.paths, early.groups, early.digests, kept, strict=True)
        rows = [Row("", path, "", "", "train", group, digest, tags=tags) for path, group, digest, tags in described]
        data = assemble(Listing(whole.name, [row for row in rows if any(row.tags)], headers=HEADERS))
        chooser = Chooser(_fitted(data, "stack", backbone, size), "open")
        found = zip(chooser.names, probabilities(chooser, later).labels, cells(later).T, strict=True)
        accuracies = [(np.take(names, own.argmax(1).numpy()) == truth).mean() for names, own, truth in found]
        print(f"{share:.0%} emptied:", "; ".join(map("{} {:.1%}".format, HEADERS, accuracies)), flush=True)


def _early_and_later(whole: Dataset) -> tuple[Split, Split]:
    pictures = whole.splits["train"]
    first, second, third = picture_folds(pictures, 3, seed=1)
    return subset(pictures, first + second), subset(pictures, third)


def _fitted(data: Dataset, model: str, backbone: str, size: int) -> SavedModel:
    settings = fit_settings(model, backbone, size, len(data.splits["train"]))
    found = cross_validate(inference_variants(settings, {}), data, None, 0, CPU)
    assert found
    return ship(settings.replace(found.params), data, found.rules, CPU)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    tyro.extras.subcommand_cli_from_dict({"unfamiliar": unfamiliar, "empty-cells": empty_cells})
