"""`czsl evaluate MODEL_DIR --data D`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro
from rich import box
from rich.table import Table

from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import World
from czsl_platform.cli.output import out, print_json
from czsl_platform.cli.results import print_metrics
from czsl_platform.report.tables import interval_text
from czsl_platform.runs.records import Figures

if TYPE_CHECKING:
    from czsl_platform.workflows.batch_accuracy import BatchAccuracy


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
        return
    weights, accuracy = outcome.backbone, outcome.measured.at_saved_bias
    note = f"\n{weights.name} is {weights.note}" if weights.note else ""
    title = f"{model_dir} on {outcome.data.name}: {split}, {outcome.world} world, {scale} scale{note}"
    if outcome.as_predicted and options.has_saved_bias:
        _print_batch(title, outcome.as_predicted)
        return
    saved = Figures(**accuracy.model_dump(exclude_none=True)) if accuracy else None
    print_metrics(title, Figures(**outcome.measured.fields(), at_saved_bias=saved))
    if "unseen" in outcome.measured.metrics:
        out.print("In the table, seen and unseen are each at the bias that suits it best.", soft_wrap=True)


def _print_batch(title: str, accuracy: "BatchAccuracy") -> None:
    """The curve is left out, since each of its figures picks a bias with the batch's own labels."""
    rates = {
        "pair": accuracy.all,
        "pair, if seen": accuracy.seen,
        "pair, if unseen": accuracy.unseen,
        "state": accuracy.state,
        "object": accuracy.object,
    }
    table = Table("answer", "pictures", "percent right", "95% interval", box=box.SIMPLE_HEAD)
    for name, rate in rates.items():
        if rate:
            table.add_row(name, f"{rate.pictures:,}", f"{rate.value:.1f}", interval_text(rate.interval))
    out.print(title, soft_wrap=True)
    out.print(table)
    out.print("These are the answers of `czsl predict`. --json also has the papers' figures.", soft_wrap=True)
