"""The metrics of a saved model on a data set."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from czsl_models.core.devices import named_device
from czsl_models.core.results import NO_TEST, Interval, Metrics, Scale
from czsl_models.core.saving import SavedModel, load_model
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset, Split, World
from czsl_models.data.load import load_pictures
from czsl_models.data.stored import load_as_trained_on
from czsl_models.errors import InputError, check_is_new
from czsl_models.evaluation.assessor import ruled_out, warn_of_ruled_out
from czsl_models.evaluation.known_names import Unknown, in_vocabulary
from czsl_models.evaluation.measuring import Measurement, Predictions
from czsl_models.evaluation.metrics import check_both_kinds, warn_if_one_point
from czsl_models.evaluation.score_file import write_scores
from czsl_models.evaluation.scoring import KEPT, Features, Scorer, embed_candidates
from czsl_models.io.files import write_bytes
from czsl_models.outputs import new_file
from czsl_platform.runs.predictions import predictions_table
from czsl_platform.runs.provenance import describe_data
from czsl_platform.runs.records import BackboneNote, DataInfo
from czsl_platform.workflows.batch_accuracy import BatchAccuracy, batch_accuracy

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    split: Literal["val", "test", "all"]
    world: World | None  # None is closed for a split, and the model's default for all pictures
    topk: int
    scale: Scale
    backbone: str | None
    predictions: Path | None
    scores: Path | None
    device: str | None

    @property
    def has_saved_bias(self) -> bool:
        return (self.topk, self.scale) == (1, "log")


@dataclass(frozen=True)
class Outcome:
    measured: Measurement
    world: World
    data: DataInfo
    backbone: BackboneNote
    unknown: Unknown
    as_predicted: BatchAccuracy | None  # of a batch that is scored whole

    def as_json(self, options: Options) -> dict[str, Any]:
        """If all pictures are seen or all are unseen, there is no curve, and its metrics are null."""
        fields, accuracy = self.measured.fields(), self.measured.at_saved_bias
        about = {"topk": options.topk, "split": options.split, "world": self.world, "scale": options.scale}
        saved = accuracy.model_dump() if accuracy else {}
        if self.as_predicted:  # a few pairs of a batch often have one result, which makes no figure certain
            for figures in filter(None, (fields, saved)):
                figures["interval"] = {key: _if_wide(interval) for key, interval in figures["interval"].items()}
        return {
            **dict.fromkeys(Metrics.model_fields),
            **fields,
            **about,
            **({"at_saved_bias": saved} if saved else {}),
            "data": self.data.model_dump(),
            "unknown": self.unknown._asdict(),
            "as_predicted": self.as_predicted.model_dump() if self.as_predicted else None,
        }


def _if_wide(interval: Interval | None) -> Interval | None:
    return interval if interval and interval[0] < interval[1] else None


def evaluate_model(folder: Path, source: DataConfig, options: Options) -> Outcome:
    _check_outputs(options)
    saved = load_model(folder, named_device(options.device), options.backbone)
    if saved.tagger and saved.tagger.others:
        raise InputError(
            f"{folder} has several attributes, and these metrics are of one. "
            "Compare the output of `czsl predict` with your labels."
        )
    model, world = saved.model, _world(saved, options, folder)
    dataset, pictures, unknown = _pictures(saved, source, options)
    only = saved.filter if world == "feasible" else None
    candidates = embed_candidates(model, pictures, world)
    candidates = replace(candidates, prior=saved.prior(candidates.pairs))
    scorer = Scorer(model, Features(model, pictures), pictures.labels, candidates)
    flips = scorer.rank(options.topk, only).flips(options.topk, options.scale, KEPT)
    bias = saved.bias_in(world) if options.split == "all" else saved.bias.get(world)
    if options.split != "all":
        check_both_kinds(flips)
    measured = Measurement.of(flips, options.topk, bias if options.has_saved_bias else None)
    if flips.has_both_kinds:
        warn_if_one_point(Metrics.model_validate(measured.metrics))
    if only:
        warn_of_ruled_out(ruled_out(saved, pictures.pairs), model.vocabulary)
    if options.predictions:
        found = Predictions.of(flips, saved.bias_in(world))
        with new_file(options.predictions, "--predictions"):
            write_bytes(options.predictions, predictions_table(model.vocabulary, [(options.split, pictures, found)]))
    if options.scores:
        chunks = (each.double().exp() if options.scale == "probability" else each for each in scorer.scores())
        with new_file(options.scores, "--scores"):
            write_scores(options.scores, chunks, model.vocabulary, candidates.pairs, pictures.labels, only)
    note = BackboneNote(name=model.settings.backbone, note=model.backbone_info.note)
    as_predicted = None
    if options.split == "all":
        names = model.vocabulary
        listed = ((names.states[state], names.objects[obj]) for state, obj in candidates.pairs)
        as_predicted = batch_accuracy(saved, tuple(listed) if world == "closed" else world, dataset)
    return Outcome(measured, world, describe_data(dataset), note, unknown, as_predicted)


def _check_outputs(options: Options) -> None:
    if options.predictions and not options.has_saved_bias:
        raise InputError("--predictions are at the saved bias, which holds only for --topk 1 and --scale log")
    for flag, path, suffix in (("--predictions", options.predictions, ".csv"), ("--scores", options.scores, ".npz")):
        if path and path.suffix.lower() != suffix:
            raise InputError(f"{flag} {path} must end in {suffix}")
        if path:
            check_is_new(path, flag)


def _world(saved: SavedModel, options: Options, folder: Path) -> World:
    if options.world == "feasible" and not saved.filter:
        why = "is a refit" if saved.is_refit else "was not among its run's --top trials"
        raise InputError(f"{folder} has no threshold, as it {why}. Use --world open.")
    default = saved.default_world if saved.filter else "open"
    return options.world or (default if options.split == "all" else "closed")


def _pictures(saved: SavedModel, source: DataConfig, options: Options) -> tuple[Dataset, Split, Unknown]:
    is_whole = options.split == "all"
    dataset = load_pictures(source) if is_whole else load_as_trained_on(source, saved.data_fingerprint)
    split = dataset.splits["train" if options.split == "all" else options.split]
    pictures, unknown = in_vocabulary(split, dataset.vocabulary, saved.model.vocabulary)
    if unknown.states or unknown.objects:
        problem = (
            f"the model does not know {unknown.names} of {dataset.title}, which {unknown.pictures:,} pictures have"
        )
        if not (is_whole and pictures):
            advice = "" if is_whole else " --split all scores the rest."
            raise InputError(f"{problem}. Give --data with the states and objects that it was trained on.{advice}")
        logger.warning(f"{problem}. They count as wrong answers, and are left out of the curve.")
    if saved.is_refit:
        logger.warning(f"this is a refitted model. {NO_TEST} Its figures mean something only on new pictures.")
    if not is_whole and saved.data_fingerprint not in (None, dataset.fingerprint):
        total = sum(map(len, dataset.splits.values()))
        logger.warning(
            f"{dataset.title} is not the data, or not the split, that this model was trained with, so it may hold the "
            f"model's training pictures. The run's own split is in RUN/split.csv. {len(pictures):,} of the {total:,} "
            "pictures are scored; --split all scores a new batch whole."
        )
    return dataset, pictures, unknown
