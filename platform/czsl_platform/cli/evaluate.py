"""`czsl evaluate MODEL_DIR --data D`."""

from pathlib import Path
from typing import Annotated, Literal

import tyro

from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import World
from czsl_models.errors import InputError
from czsl_platform.cli.output import print_json, warn
from czsl_platform.cli.results import print_metrics


def main(argv: list[str]) -> None:
    tyro.cli(evaluate, prog="czsl evaluate", args=argv)


def evaluate(
    model_dir: Path,
    /,
    source: Annotated[DataConfig, tyro.conf.arg(name="")],
    split: Literal["val", "test"] = "test",
    world: World = "closed",
    topk: int = 1,
    scale: Literal["log", "probability"] = "log",
    backbone: str | None = None,
    json: bool = False,
) -> None:
    """The metrics of a saved model.

    Args:
        model_dir: A saved model, such as RUN/best.
        split: The pictures to score.
        world: The candidates: the train pairs and the split's own; every pair; or those that the model finds feasible.
        topk: A picture is a hit if its label is among this many best pairs.
        scale: Add the bias to the log of the model's probability, or to the probability.
        backbone: Where the model's pretrained weights are, if they have moved.
        json: Print the metrics as JSON.
    """
    from czsl_models.core.model import best_device
    from czsl_models.core.saving import load_model
    from czsl_models.data.load import load_dataset
    from czsl_models.evaluation.scoring import KEPT, Scorer, describe, embed_candidates, embed_split, in_vocabulary
    from czsl_platform.provenance import describe_data

    saved = load_model(model_dir, best_device(), backbone)
    only = saved.filter if world == "feasible" else None
    if world == "feasible" and not only:
        raise InputError(f"{model_dir} has no threshold, as it was not among its run's --top trials. Use --world open.")
    model, dataset = saved.model, load_dataset(source)
    pictures = in_vocabulary(dataset, split, model.vocabulary)
    if saved.data_fingerprint not in (None, dataset.fingerprint):
        warn(
            f"{dataset.title} is not the data, or not the split, that this model was trained with, so it may hold the "
            "model's training pictures. The run's own split is in RUN/split.csv."
        )
    scorer = Scorer(model, embed_split(model, pictures), pictures.labels, embed_candidates(model, pictures, world))
    flips = scorer.rank(topk, only).flips(topk, scale, KEPT)
    metrics = describe(flips, split, world, saved.bias.get(world), topk, scale) | {"data": describe_data(dataset)}
    if json:
        print_json(metrics)
    else:
        note = f"\n{model.settings.backbone} is {model.backbone_info.note}" if model.backbone_info.note else ""
        print_metrics(f"{model_dir} on {dataset.title}: {split}, {world} world, {scale} scale{note}", metrics)
