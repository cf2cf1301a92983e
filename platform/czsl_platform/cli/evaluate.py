"""`czsl evaluate MODEL_DIR --data D`."""

from pathlib import Path
from typing import Annotated, Literal

import tyro

from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import World
from czsl_platform.cli.output import print_json
from czsl_platform.cli.results import print_metrics
from czsl_platform.runs.records import Figures


def evaluate(
    model_dir: Path,
    /,
    source: Annotated[DataConfig, tyro.conf.arg(name="")],
    split: Literal["val", "test", "all"] = "test",
    world: Annotated[World | None, tyro.conf.arg(help_behavior_hint="(default: closed)")] = None,
    topk: int = 1,
    scale: Literal["log", "probability"] = "log",
    backbone: str | None = None,
    predictions: Path | None = None,
    scores: Path | None = None,
    device: str | None = None,
    json: bool = False,
) -> None:
    """The metrics of a saved model.

    Args:
        model_dir: A saved model, such as RUN/best.
        split: The pictures to score. all takes a labelled batch whole, as `czsl predict` would.
        world: The candidates: the train pairs and the split's own; every pair; or those that the model finds feasible.
            --split all takes the model's own, unless this is given.
        topk: A picture is a hit if its label is among this many best pairs.
        scale: Add the bias to the log of the model's probability, or to the probability.
        backbone: Where the model's pretrained weights are, if they have moved.
        predictions: A new .csv file for each picture's label and prediction.
        scores: A new .npz file for the score matrix, as `czsl score` reads it.
        device: cpu, cuda or cuda:N. None is a GPU if there is one that works.
        json: Print the metrics as JSON.
    """
    from czsl_platform.workflows.evaluate import Options, evaluate_model

    options = Options(split, world, topk, scale, backbone, predictions, scores, device)
    outcome = evaluate_model(model_dir, source, options)
    if json:
        print_json(outcome.as_json(options))
    else:
        weights, accuracy = outcome.backbone, outcome.measured.at_saved_bias
        note = f"\n{weights.name} is {weights.note}" if weights.note else ""
        saved = Figures(**accuracy.model_dump(exclude_none=True)) if accuracy else None
        figures = Figures(**outcome.measured.fields(), at_saved_bias=saved)
        print_metrics(
            f"{model_dir} on {outcome.data.name}: {split}, {outcome.world} world, {scale} scale{note}", figures
        )
