"""`czsl data audit`: likely wrong labels, and near copies."""

from dataclasses import replace
from typing import Any

from czsl_models.core.devices import best_device
from czsl_models.core.model import Model, build_model
from czsl_models.core.model_config import model_config_class
from czsl_models.core.settings import Settings
from czsl_models.core.tagging_results import Suspect
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import SPLITS, Dataset
from czsl_models.data.findings import Findings, printable
from czsl_models.data.listing import Row
from czsl_models.data.load import Examination, accept, assemble, read_checked
from czsl_models.data.splits.thumbnails import similarity
from czsl_models.errors import InputError
from czsl_models.evaluation.wrong_labels import wrong_labels
from czsl_models.io.uris import without_credentials
from czsl_models.registry import AUDIT_MODEL
from czsl_platform.runs.records import Audit, NearCopy, Place
from czsl_platform.workflows.fit_setup import CPU_SIZE


def audit(source: DataConfig, backbone: str | None, size: int | None) -> Audit:
    """It works on data that cannot be split too. The default `size` is `czsl fit`'s, so the two share features."""
    listing = read_checked(source, findings := Findings())
    dataset = assemble(replace(listing, rows=[row._replace(split="train") for row in listing.rows]))
    accept(Examination(without_credentials(source.data), dataset, findings, False, listing.order))
    config, device = model_config_class(AUDIT_MODEL)(), best_device()
    settings = Settings(model=config, backbone=backbone or config.default_backbone(demo=source.data == "demo"))
    try:
        first_choice = size or (CPU_SIZE if device.type == "cpu" else None)
        model = build_model(settings.replace({"pictures.size": first_choice}), dataset.vocabulary, device)
    except InputError:  # as when its patches do not divide that size
        if first_choice == size:
            raise
        model = build_model(settings, dataset.vocabulary, device)
    return Audit(
        data=dataset.title,
        pictures=len(listing.rows),
        suspects=_suspects(model, dataset),
        near_copies=_near_copies(listing.rows),
    )


def _near_copies(rows: list[Row]) -> list[NearCopy]:
    """Each copy beside the first picture of its set, which is from train if any is. Those across splits come first."""
    first: dict[str, Row] = {}
    found = []
    for row in sorted(rows, key=lambda row: SPLITS.index(row.split or "train")):
        if (one := first.setdefault(row.original or row.digest, row)) is not row:
            alike = 1.0 if one.digest == row.digest else similarity(one.thumbnail, row.thumbnail)
            found.append(NearCopy(first=_place(one), second=_place(row), similarity=alike))
    return sorted(found, key=lambda each: (each.first.split == each.second.split, -each.similarity))


def _place(row: Row) -> Place:
    return Place(path=printable(str(row.path)), state=row.state, object=row.object, group=row.group, split=row.split)


def _suspects(model: Model[Any], dataset: Dataset) -> list[Suspect]:
    """The likely wrong labels of data that has no split, the likeliest first."""
    pictures, states, objects = dataset.splits["train"], dataset.vocabulary.states, dataset.vocabulary.objects
    return [
        Suspect(
            path=printable(str(pictures.paths[each.position])),
            state=states[pictures.labels[each.position][0]],
            object=objects[pictures.labels[each.position][1]],
            suggested_state=states[each.suggested[0]],
            suggested_object=objects[each.suggested[1]],
            margin=each.margin,
        )
        for each in wrong_labels(model, pictures)
    ]
