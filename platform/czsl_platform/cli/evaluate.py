"""`czsl evaluate MODEL_DIR --data D`."""

from pathlib import Path
from typing import Annotated, Literal

import tyro

from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import World
from czsl_platform.cli.output import print_json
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
    from czsl_platform.workflows.evaluate import evaluate_model

    metrics, data, weights = evaluate_model(model_dir, source, split, world, topk, scale, backbone)
    if json:
        print_json(metrics.model_dump() | {"data": data.model_dump()})
    else:
        note = f"\n{weights.name} is {weights.note}" if weights.note else ""
        print_metrics(f"{model_dir} on {data.name}: {split}, {world} world, {scale} scale{note}", metrics)
