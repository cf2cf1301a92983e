"""`czsl data audit`: likely wrong labels, and near copies."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from czsl_models.core.model import Model
from czsl_models.core.model_config import model_config_class
from czsl_models.core.settings import Settings
from czsl_models.data.checks import check_learnable
from czsl_models.data.config import TableConfig
from czsl_models.data.dataset import SPLITS
from czsl_models.data.findings import Findings, printable
from czsl_models.data.label_table import LabelTable
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.data.load import drop_unlabelled, read_rows, with_pictures
from czsl_models.data.splits.thumbnails import similarity
from czsl_models.data.store import leasing
from czsl_models.io.progress import progress
from czsl_models.registry import AUDIT_MODEL
from czsl_models.saved.tagging_results import Roles, Suspect
from czsl_models.tagging import advice
from czsl_models.tagging.folds import FEWEST_PICTURES, MOST_SCORES, FoldRows, ScoredFold, plan_folds, score_fold
from czsl_models.tagging.picture_size import build_as_in_a_fit
from czsl_models.tagging.shipping import CrossValidation
from czsl_models.tagging.training import first_pairs
from czsl_platform.runs.records import AuditSummary, NearCopy, Place

logger = logging.getLogger(__name__)


def audit(source: TableConfig, backbone: str | None, size: int | None) -> AuditSummary:
    """Audit any table that a fit takes.

    Args:
        source: The labelled pictures.
        backbone: Whose features judge the labels. None is a fit's default.
        size: The pictures' side. None is a fit's default, so that the two share their features.
    """
    findings = Findings()
    listing = with_pictures(drop_unlabelled(read_rows(source, findings), findings), source.skip_bad_pictures, findings)
    findings.report(source.data)
    table = listing.table()
    unlearnable = Findings()
    check_learnable(listing, unlearnable)
    suspects = []
    if unlearnable.obstacles:
        logger.warning("\n".join(["the labels are not checked.", *unlearnable.refusals(None)]))
    else:
        with leasing():
            model = _build(table, backbone, size, is_demo=source.data == "demo")
            suspects = find_suspects(model, table)
    return AuditSummary(data=table.title, pictures=len(table), suspects=suspects, near_copies=_near_copies(listing))


def _build(table: LabelTable, backbone: str | None, size: int | None, is_demo: bool) -> Model[Any]:
    config = model_config_class(AUDIT_MODEL)()
    settings = Settings(model=config, backbone=backbone or config.default_backbone(demo=is_demo))
    _, vocabulary = first_pairs(table)
    return build_as_in_a_fit(settings.replace({"pictures.size": size}), table.pictures, vocabulary)


def find_suspects(model: Model[Any], table: LabelTable) -> list[Suspect]:
    """The likely wrong labels, the likeliest first. Every picture is judged by a model like this, in a fit's folds."""
    plan = _plan(table)
    if not plan:  # its groups may be too few, and nothing is promised here
        table = replace(table, pictures=replace(table.pictures, groups=()))
        plan = _plan(table)
    if not plan:
        logger.warning(f"the labels are not checked, since that needs {FEWEST_PICTURES} different pictures or more")
        return []
    model.inputs(first_pairs(table)[0])  # all at once, with one progress bar
    suspects = []
    for folds in _scored(model.settings, table, plan, model.device):
        suspects += advice.suspects(table, CrossValidation([model.settings], folds, None).held_out)
    return sorted(suspects, key=lambda suspect: -suspect.margin)


def _plan(table: LabelTable) -> list[FoldRows]:
    return plan_folds(table, pair_folds=None, every_picture=True)


def _scored(
    settings: Settings, table: LabelTable, plan: list[FoldRows], device: torch.device
) -> Iterator[list[ScoredFold]]:
    """Yield the folds together, or in parts if their scores are too many to hold."""
    folds: list[ScoredFold] = []
    with progress("Checking the labels", len(plan)) as advance:
        for rows in plan:
            folds.append(score_fold([settings], table, rows, device))
            advance(1)
            scores = sum(tensor.numel() for fold in folds for tensor in fold.tensors.values())
            if scores > MOST_SCORES or rows is plan[-1]:
                yield folds
                folds = []


def _near_copies(listing: Listing) -> list[NearCopy]:
    """Each copy beside the first picture of its set, which is from train if any is. Those across splits come first."""
    object_column = Roles.of(listing.columns).object

    def place(row: PictureRow) -> Place:
        states = [cell for column, cell in enumerate(row.cells) if cell and column != object_column]
        obj = "" if object_column is None else row.cells[object_column]
        path = printable(str(row.path))
        return Place(path=path, state=", ".join(states), object=obj, group=row.group, split=row.split)

    first_of_set: dict[str, PictureRow] = {}
    copies = []
    for row in sorted(listing.rows, key=lambda row: SPLITS.index(row.split or "train")):
        first = first_of_set.setdefault(row.original or row.digest, row)
        if first is not row:
            alike = 1.0 if first.digest == row.digest else similarity(first.thumbnail, row.thumbnail)
            copies.append(NearCopy(first=place(first), second=place(row), similarity=alike))
    return sorted(copies, key=lambda copy: (copy.first.split == copy.second.split, -copy.similarity))
