"""`czsl evaluate`: a saved model's figures on a whole table, or the papers' figures on a split."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from czsl_models.core.results import NO_TEST, Interval, Metrics, Scale
from czsl_models.data.config import DataConfig, PairConfig, SplitConfig, TableConfig
from czsl_models.data.dataset import Split, SplitName, World, candidates
from czsl_models.data.label_table import LabelTable
from czsl_models.data.load import load_dataset
from czsl_models.data.store import leasing
from czsl_models.errors import InputError, check_is_new
from czsl_models.evaluation.assessor import Unknown, in_vocabulary, ruled_out, warn_of_ruled_out
from czsl_models.evaluation.measuring import Predictions, WorldFigures
from czsl_models.evaluation.metrics import check_both_kinds, warn_if_one_point
from czsl_models.evaluation.score_file import write_scores
from czsl_models.evaluation.scoring import KEPT, Features, Scorer, embed_candidates
from czsl_models.inference.candidates import Among, columns_of
from czsl_models.inference.observing import observe
from czsl_models.io.files import write_bytes
from czsl_models.output_locks import new_file
from czsl_models.saved.model import SavedModel
from czsl_models.saved.probabilities import is_complete
from czsl_models.saved.tagging_results import Roles
from czsl_models.tagging.measuring import answers_table
from czsl_models.tagging.training import first_pairs, pair_labels
from czsl_platform.runs.predictions import predictions_table
from czsl_platform.runs.records import BackboneNote, DataInfo
from czsl_platform.workflows.saved_model.later_pictures import (
    LaterResults,
    StoredModel,
    check_promise,
    rows_to_count,
    warn_of_unknown_training,
)

ScoredSplit = Literal["val", "test", "all"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluateOptions:
    split: ScoredSplit | None  # None is all for a model from a fit or a refit, and test for any other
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

    @property
    def needs_pairs(self) -> bool:
        """Whether they ask for what only the papers' figures have."""
        return self.split in ("val", "test") or self.world == "closed" or bool(self.scores) or not self.has_saved_bias


class PairFigures(NamedTuple):
    """The papers' figures."""

    measured: WorldFigures
    unknown: Unknown


@dataclass(frozen=True)
class EvaluationOutcome:
    split: ScoredSplit
    world: World
    data: DataInfo
    backbone: BackboneNote
    pair_figures: PairFigures | None  # None unless the model and the data have one state and one object
    later: LaterResults | None  # of a table that is scored whole

    def as_json(self, options: EvaluateOptions) -> dict[str, Any]:
        about = {"topk": options.topk, "split": self.split, "world": self.world, "scale": options.scale}
        later = self.later.model_dump(mode="json") if self.later else {}
        return self._pair_json() | about | {"data": self.data.model_dump()} | later

    def _pair_json(self) -> dict[str, Any]:
        """If all pictures are seen or all are unseen, there is no curve, and its metrics are null."""
        if not self.pair_figures:
            return {}
        measured, unknown = self.pair_figures
        fields = measured.fields()
        saved = measured.at_saved_bias.model_dump() if measured.at_saved_bias else {}
        if self.later:  # in a batch with few pairs an interval can have no width, and would then claim certainty
            for figures in filter(None, (fields, saved)):
                figures["interval"] = {key: _if_wide(interval) for key, interval in figures["interval"].items()}
        at_saved_bias = {"at_saved_bias": saved} if saved else {}
        return dict.fromkeys(Metrics.model_fields) | fields | at_saved_bias | {"unknown": unknown._asdict()}


def _if_wide(interval: Interval | None) -> Interval | None:
    return interval if interval and interval[0] < interval[1] else None


def evaluate_model(
    folder: Path, source: TableConfig, splitting: SplitConfig, options: EvaluateOptions
) -> EvaluationOutcome:
    """Measure a saved model, and write the files that `options` name.

    Args:
        folder: The saved model.
        source: The labelled pictures.
        splitting: How to split them, if a split is scored and they have none.
        options: What to measure.
    """
    _check_outputs(options)
    model = StoredModel.load(folder, options.device, options.backbone)
    saved = model.saved
    if options.needs_pairs and not _has_pairs(saved):
        raise InputError(
            f"{folder} does not answer with one state and one object, which the papers' figures need. "
            "Leave out --split, --world, --topk, --scale and --scores."
        )
    split = options.split or ("all" if saved.tagger else "test")
    world = _world(model, split, options.world)
    if saved.is_refit and not (saved.tagger and split == "all"):
        logger.warning(f"this is a refitted model. {NO_TEST} Its figures mean something only on new pictures.")
    later = None
    with leasing():
        if split == "all":
            table = model.read(source)
            data = DataInfo(name=table.title, synthetic=table.synthetic, fingerprint=table.fingerprint)
            pair_figures, later = _evaluate_whole_table(model, table, world, options)
        else:
            data, pair_figures = _evaluate_split(saved, _as_pairs(source, splitting), split, world, options)
    note = BackboneNote(name=saved.model.settings.backbone, note=saved.model.backbone_info.note)
    return EvaluationOutcome(split, world, data, note, pair_figures, later)


def _check_outputs(options: EvaluateOptions) -> None:
    if options.predictions and not options.has_saved_bias:
        raise InputError("--predictions are at the saved bias, which holds only for --topk 1 and --scale log")
    for flag, path, suffix in (("--predictions", options.predictions, ".csv"), ("--scores", options.scores, ".npz")):
        if path and path.suffix.lower() != suffix:
            raise InputError(f"{flag} {path} must end in {suffix}")
        if path:
            check_is_new(path, flag)


def _has_pairs(saved: SavedModel) -> bool:
    columns = columns_of(saved)
    return len(columns) == 2 and not Roles.of(columns).sets


def _world(model: StoredModel, split: ScoredSplit, asked: World | None) -> World:
    saved = model.saved
    if asked == "feasible" and not saved.filter:
        why = "is a refit" if saved.is_refit else "was not among its run's --top trials"
        raise InputError(f"{model.folder} has no threshold, as it {why}. Use --world open.")
    default = saved.default_world if saved.filter else "open"
    return asked or (default if split == "all" else "closed")


def _evaluate_whole_table(
    model: StoredModel, table: LabelTable, world: World, options: EvaluateOptions
) -> tuple[PairFigures | None, LaterResults]:
    """The papers' figures, if the model and the table have pairs, and the results beside the model's promise."""
    saved = model.saved
    rows = np.arange(len(table))
    trained_on = None
    if saved.tagger:
        is_trained_on = model.was_trained_on(table.pictures.digests)
        if is_trained_on is None:
            warn_of_unknown_training(model.folder)
        else:
            rows = rows_to_count(is_trained_on, "the model")
            trained_on = int(is_trained_on.sum())

    # With `--split all`, --predictions of a model of pairs is like an experiment's table. Otherwise it is like a fit's.
    writes_pairs = options.split == "all" and _has_pairs(saved)
    pair_figures = None
    among: Among = world
    if _has_pairs(saved):
        pictures, unknown = _known_pairs(saved, table.take(rows.tolist()))
        if pictures:
            pair_options = options if writes_pairs else replace(options, predictions=None)
            pair_figures = PairFigures(_measure_pairs(saved, pictures, "all", world, pair_options), unknown)
        elif options.needs_pairs or options.split or not saved.tagger:
            raise _unknown_names(unknown, table.title)
        if world == "closed":
            names = saved.model.vocabulary
            closed = candidates(names, pictures.pairs, world)
            among = tuple((names.states[state], names.objects[obj]) for state, obj in closed)

    observation = observe(saved, table, among)
    if options.predictions and not writes_pairs:
        with new_file(options.predictions, "--predictions"):
            write_bytes(options.predictions, answers_table(table, observation.outcomes))
    return pair_figures, check_promise(model, table, observation, rows, trained_on, has_every_pair=world != "closed")


def _known_pairs(saved: SavedModel, table: LabelTable) -> tuple[Split, Unknown]:
    """The pictures that have a state and an object which the model knows."""
    with_pair = is_complete(pair_labels(table, 0)).nonzero()[:, 0].tolist()
    return in_vocabulary(*first_pairs(table.take(with_pair)), saved.model.vocabulary)


def _unknown_names(unknown: Unknown, title: str, advice: str = "") -> InputError:
    if not (unknown.states or unknown.objects):
        return InputError(f"no picture of {title} has both a state and an object.")
    return InputError(
        f"the model does not know {unknown.names} of {title}, which {unknown.pictures:,} pictures have. "
        f"Give --data with the states and objects that it was trained on.{advice}"
    )


def _as_pairs(source: TableConfig, splitting: SplitConfig) -> DataConfig:
    given = source.model_dump(exclude_defaults=True)
    others = sorted(given.keys() - {"data", *PairConfig.model_fields})
    if others or len(source.state_column) > 1:
        flag = f"--{others[0]}" if others else "a second --state-column"
        raise InputError(f"a split is read as one state and one object, so {flag} goes only with --split all.")
    if source.state_column:
        (given["state_column"],) = source.state_column
    return DataConfig(**given, **splitting.model_dump(include=set(SplitConfig.model_fields)))


def _evaluate_split(
    saved: SavedModel, source: DataConfig, split: SplitName, world: World, options: EvaluateOptions
) -> tuple[DataInfo, PairFigures]:
    dataset = load_dataset(source)
    pictures, unknown = in_vocabulary(dataset.splits[split], dataset.vocabulary, saved.model.vocabulary)
    if unknown.states or unknown.objects:
        raise _unknown_names(unknown, dataset.title, " --split all scores the rest.")
    if saved.data_fingerprint not in (None, dataset.fingerprint):
        total = sum(map(len, dataset.splits.values()))
        logger.warning(
            f"{dataset.title} is not the data, or not the split, that this model was trained with, so it may hold the "
            f"model's training pictures. The run's own split is in RUN/split.csv. {len(pictures):,} of the {total:,} "
            "pictures are scored; --split all scores a new batch whole."
        )
    data = DataInfo(name=dataset.title, synthetic=dataset.synthetic, fingerprint=dataset.fingerprint)
    return data, PairFigures(_measure_pairs(saved, pictures, split, world, options), unknown)


def _measure_pairs(
    saved: SavedModel, pictures: Split, split: str, world: World, options: EvaluateOptions
) -> WorldFigures:
    model = saved.model
    pair_filter = saved.filter if world == "feasible" else None
    embedded = embed_candidates(model, pictures, world)
    embedded = replace(embedded, prior=saved.prior(embedded.pairs))
    scorer = Scorer(model, Features(model, pictures), pictures.labels, embedded)
    flips = scorer.rank(options.topk, pair_filter).flips(options.topk, options.scale, KEPT)
    bias = saved.bias_in(world) if split == "all" else saved.bias.get(world)
    if split != "all":
        check_both_kinds(flips)
    measured = WorldFigures.of(flips, options.topk, bias if options.has_saved_bias else None)
    if flips.has_both_kinds and (options.split or options.needs_pairs or not saved.tagger):
        warn_if_one_point(Metrics.model_validate(measured.metrics))
    if pair_filter:
        warn_of_ruled_out(ruled_out(saved, pictures.pairs), model.vocabulary)
    if options.predictions:
        predictions = Predictions.of(flips, saved.bias_in(world))
        with new_file(options.predictions, "--predictions"):
            write_bytes(options.predictions, predictions_table(model.vocabulary, [(split, pictures, predictions)]))
    if options.scores:
        chunks = (chunk.double().exp() if options.scale == "probability" else chunk for chunk in scorer.scores())
        with new_file(options.scores, "--scores"):
            write_scores(options.scores, chunks, model.vocabulary, embedded.pairs, pictures.labels, pair_filter)
    return measured
