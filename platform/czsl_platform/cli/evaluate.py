"""`czsl evaluate` and `czsl score`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import tyro

from czsl_models.core.results import Interval
from czsl_models.data.config import SplitConfig
from czsl_models.data.dataset import World
from czsl_models.data.findings import printable
from czsl_models.saved.tagging_results import Accuracies, LabelResult, Rate
from czsl_platform.cli.output import print_json, print_rows, print_text
from czsl_platform.cli.results import print_metrics
from czsl_platform.cli.table_flags import TableFlags
from czsl_platform.report.tables import interval_text
from czsl_platform.runs.records import Figures

if TYPE_CHECKING:
    from czsl_platform.workflows.saved_model.later_pictures import AtPrecision, LaterResults, Verdict


NAMES_SHOWN = 10  # of a set, those with the most errors
VERDICTS = {"held": "held", "unclear": "unclear", "lower": "LOWER", "higher": "higher", None: ""}


class DataFlags(SplitConfig, TableFlags):
    """How to read the pictures and their labels. A model from a fit remembers its columns."""


def evaluate(
    model_dir: Path,
    /,
    source: Annotated[DataFlags, tyro.conf.arg(name="")],
    split: Annotated[Literal["val", "test", "all"] | None, tyro.conf.arg(help_behavior_hint="(default: test)")] = None,
    world: Annotated[World | None, tyro.conf.arg(help_behavior_hint="(default: closed)")] = None,
    topk: int = 1,
    scale: Literal["log", "probability"] = "log",
    backbone: str | None = None,
    predictions: Path | None = None,
    scores: Path | None = None,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Measure a saved model on labelled pictures. A model from a fit is set against what it promised.

    Args:
        model_dir: A saved model, such as RUN/best.
        split: The pictures to score. all takes them whole, as `czsl predict` would. A model from a fit or a refit
            takes all, unless this is given.
        world: The candidates: the train pairs and the split's own; every pair; or those that the model finds feasible.
            --split all takes the model's own, unless this is given.
        topk: A picture is a hit if its label is among this many best pairs.
        scale: Add the bias to the log of the model's probability, or to the probability.
        backbone: Where the model's pretrained weights are, if they have moved.
        predictions: A new .csv file for each picture's label and prediction.
        scores: A new .npz file for the score matrix, as `czsl score` reads it.
        device: cpu, cuda or cuda:N. None is a GPU if there is one that works.
        json: Print the figures as JSON.
    """
    from czsl_platform.workflows.saved_model.evaluate import EvaluateOptions, evaluate_model

    options = EvaluateOptions(split, world, topk, scale, backbone, predictions, scores, device)
    outcome = evaluate_model(model_dir, source.table_config(), source, options)
    if json:
        print_json(outcome.as_json(options))
        return
    note = f"\n{outcome.backbone.name} is {outcome.backbone.note}" if outcome.backbone.note else ""
    title = f"{model_dir} on {outcome.data.name}"
    if outcome.later and options.has_saved_bias:
        candidates = "" if outcome.world == "open" else f", {outcome.world} world"
        _print_later(f"{title}: {outcome.later.counted:,} pictures{candidates}{note}", outcome.later)
    elif outcome.pair_figures:
        measured = outcome.pair_figures.measured
        saved = Figures(**measured.at_saved_bias.model_dump(exclude_none=True)) if measured.at_saved_bias else None
        title = f"{title}: {outcome.split}, {outcome.world} world, {scale} scale{note}"
        print_metrics(title, Figures(**measured.fields(), at_saved_bias=saved))
        if "unseen" in measured.metrics:
            print_text("In the table, seen and unseen are each at the bias that suits it best.")


class AccuracyLine(NamedTuple):
    name: str
    promised: str
    observed: str
    commonest: float | None
    verdict: "Verdict | None"


def _print_later(title: str, results: "LaterResults") -> None:
    """The papers' curve is left out, since each of its figures picks a bias with the pictures' own labels."""
    print_text(title, style="bold")
    lines = list(_accuracy_lines(results))
    header = ["percent right", "promised", "observed", "commonest", "promise"]
    rows = [
        [line.name, line.promised, line.observed, _percent(line.commonest), VERDICTS[line.verdict]] for line in lines
    ]
    if not any(line.promised for line in lines):
        header = ["percent right", "observed", "commonest"]
        rows = [[line.name, line.observed, _percent(line.commonest)] for line in lines]
    print_rows(header, rows, is_compact=True)
    print_text("Brackets hold 95% intervals. Commonest is what always giving the commonest answer gets.")
    for label in results.labels:
        _print_label(label)

    thresholds = [
        threshold for threshold in results.thresholds if threshold.header or len(results.observed.overall) > 1
    ]
    if thresholds:
        print_text("\nAt each `czsl predict --precision`, in percent, promised -> observed:")
        rows = [_threshold_row(threshold, results.observed) for threshold in thresholds]
        print_rows(["answer", "at", "accepted", "right, of those", "promise"], rows, is_compact=True)
    verdicts = [(line.name, line.verdict) for line in lines]
    verdicts += [
        (f"{_answer(threshold, results.observed)} at {threshold.precision}%", threshold.verdict)
        for threshold in thresholds
    ]
    if results.all_trained_on:
        print_text("Each of these pictures was trained on, so the figures mean nothing.", style="bold")
    elif any(verdict for _, verdict in verdicts):
        print_text(_conclusion(verdicts), style="bold")


def _accuracy_lines(results: "LaterResults") -> Iterator[AccuracyLine]:
    expected, observed = results.expected or Accuracies(), results.observed
    names = {"all": " + ".join(observed.overall), "seen": "seen pairs", "unseen": "new pairs"}
    for key, name in names.items():
        if len(observed.overall) > 1 and getattr(observed, key) is not None:
            promised = _figure(getattr(expected, key), expected.interval[key])
            figure = _figure(getattr(observed, key), observed.interval[key])
            yield AccuracyLine(name, promised, figure, observed.commonest.get(key), getattr(results.verdicts, key))
    for header, rate in observed.labels.items():
        if rate:
            promised = _rate(expected.labels.get(header))
            yield AccuracyLine(header, promised, _rate(rate), rate.commonest, results.verdicts.labels[header])


def _print_label(label: LabelResult) -> None:
    if label.scale:
        scale = label.scale
        errors = f"{scale.too_low:.1f}% of the answers are too low, and {scale.too_high:.1f}% too high"
        text = f"{label.header}: {errors}; {scale.within_one_step:.1f}% are within one step."
        print_text(printable(text))
    if label.kind == "set" and label.names:
        rows = [
            [name.name, f"{name.pictures:,}", _percent(name.accuracy), _percent(name.precision)]
            for name in label.names[:NAMES_SHOWN]
        ]
        print_rows([label.header, "pictures", "recall", "precision"], rows, is_compact=True)
        if len(label.names) > NAMES_SHOWN:
            print_text(f"These have the most errors. --json has all {len(label.names):,} names.")


def _threshold_row(threshold: "AtPrecision", observed: Accuracies) -> list[str]:
    coverage = f"{threshold.expected_coverage:.1f} -> {threshold.observed_coverage:.1f}"
    precision = f"{threshold.expected_precision:.1f} -> {_rate(threshold.observed_precision) or 'none'}"
    return [_answer(threshold, observed), f"{threshold.precision}", coverage, precision, VERDICTS[threshold.verdict]]


def _answer(threshold: "AtPrecision", observed: Accuracies) -> str:
    return threshold.header or " + ".join(observed.overall)


def _conclusion(verdicts: "Sequence[tuple[str, Verdict | None]]") -> str:
    beginnings = {
        "lower": "The promise does not hold for these pictures. Clearly lower than promised",
        "higher": "Clearly higher than promised",
        "unclear": "Outside the promise, but by no more than chance explains",
    }
    sentences = []
    for kind, beginning in beginnings.items():
        names = [name for name, verdict in verdicts if verdict == kind]
        if names:
            sentences.append(printable(f"{beginning}: {'; '.join(names)}."))
    return "\n".join(sentences) or "Every figure lies within what was promised."


def _rate(rate: Rate | None) -> str:
    return _figure(rate.value, rate.interval) if rate else ""


def _figure(value: float | None, interval: Interval | None) -> str:
    return f"{_percent(value)} ({interval_text(interval)})" if interval else ""


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def score(file: Path, /, topk: int = 1, json: bool = False) -> None:
    """The metrics of a score matrix.

    Args:
        file: An .npz with scores [pictures, pairs], labels [pictures], pairs [pairs, 2], seen [pairs] and, if some
            columns do not compete, candidates [pairs].
        topk: A picture is a hit if its label is among this many best pairs.
        json: Print the metrics as JSON.
    """
    from czsl_models.evaluation.score_file import score_file

    metrics = score_file(file, topk)
    if json:
        print_json(metrics.model_dump())
    else:
        print_metrics(str(file), Figures(**metrics.model_dump()))
