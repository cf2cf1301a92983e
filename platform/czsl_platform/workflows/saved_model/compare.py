"""`czsl compare OLD NEW --data LATER`: two saved models on the same labelled pictures."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from czsl_models.core.results import Difference, Record
from czsl_models.data.config import TableConfig
from czsl_models.data.findings import first_few, printable
from czsl_models.data.label_table import LabelTable
from czsl_models.data.splits.components import component_numbers
from czsl_models.data.store import leasing
from czsl_models.data.tables.columns import is_same_header
from czsl_models.errors import InputError
from czsl_models.inference.candidates import columns_of
from czsl_models.inference.observing import observe
from czsl_models.io.archive_paths import lasting_path
from czsl_models.saved.tagging_results import Rate, Roles
from czsl_models.tagging.measuring import Outcomes, Verdicts, answer_text
from czsl_models.tagging.rates import Hits
from czsl_platform.workflows.saved_model.later_pictures import StoredModel, rows_to_count, warn_of_unknown_training

Side = Literal["old", "new"]


class PairedResult(Record):
    """Both models' accuracy on the pictures that have this label, in percent."""

    old: Rate
    new: Rate
    difference: Difference  # new minus old
    better: Side | None  # None if the interval includes zero
    only_old_right: int  # pictures
    only_new_right: int


class Disagreement(Record):
    """A labelled picture that the two models answer differently. An answer is None if the model gave none."""

    path: str
    column: str
    label: str
    old: str | None
    new: str | None
    right: Side | None


class SavedComparison(Record):
    old: str
    new: str
    data: str
    pictures: int  # in the figures
    trained_on: int  # pictures that either model is known to have been trained on
    all_trained_on: bool  # then none is left out, and the figures mean nothing
    overall_labels: list[str]  # the headers that must all be right in `overall`
    overall: PairedResult | None
    labels: dict[str, PairedResult | None]  # by the new model's header; None if no picture has that label
    not_compared: list[str]  # the headers that only one model has
    disagreements: list[Disagreement]  # those where only the old model is right come first


class Answered(NamedTuple):
    """One model's answers for the pictures that are compared."""

    table: LabelTable  # of just those pictures
    outcomes: Outcomes

    def answer(self, column: int, picture: int) -> str | None:
        if not self.outcomes.columns[column].confidence[picture]:
            return None
        return answer_text(self.table.columns[column], self.outcomes.names[column].chosen[picture])

    def together(self, columns: Sequence[int]) -> Verdicts:
        """The verdicts on these columns' answers, which must all be right."""
        if set(columns) == set(Roles.of(self.table.columns).overall):
            return self.outcomes.overall
        confidence, is_labelled, is_right = zip(*(self.outcomes.columns[column] for column in columns), strict=True)
        return Verdicts(np.prod(confidence, axis=0), np.all(is_labelled, axis=0), np.all(is_right, axis=0))


def compare_models(old_folder: Path, new_folder: Path, source: TableConfig, device: str | None) -> SavedComparison:
    """Compare two saved models in the columns that they share, on the pictures that neither was trained on.

    Args:
        old_folder: The model that is subtracted.
        new_folder: The other model.
        source: The labelled pictures. Each model reads them by its own rules.
        device: Where the models run. None is a GPU if there is one.
    """
    old_model = StoredModel.load(old_folder, device)
    new_model = StoredModel.load(new_folder, device)
    old_headers = [column.header for column in columns_of(old_model.saved)]
    new_headers = [column.header for column in columns_of(new_model.saved)]
    old_column_of = _shared_columns(old_headers, new_headers)
    with leasing():
        old_table, new_table = _same_pictures(old_model.read(source), new_model.read(source))
        is_trained_on = _trained_on_by_any([old_model, new_model], new_table)
        rows = rows_to_count(is_trained_on, "one model or the other").tolist()
        old = _answered(old_model, old_table.take(rows))
        new = _answered(new_model, new_table.take(rows))

    groups = component_numbers(new.table.pictures)
    labels = {
        new_headers[column]: _paired(old.outcomes.columns[old_column], new.outcomes.columns[column], groups)
        for column, old_column in old_column_of.items()
    }
    if not any(labels.values()):
        raise InputError(
            f"{new.table.title} has no labels in the columns that the models share: {first_few(list(labels))}."
        )
    labelled = [column for column in old_column_of if labels[new_headers[column]]]
    overall = list(Roles.of(new.table.columns).overall)
    if not set(overall) <= set(labelled):
        overall = labelled
    disagreements: list[Disagreement] = []
    for column, old_column in old_column_of.items():
        disagreements += _disagreements(old, new, column, old_column)
    only_old = [header for column, header in enumerate(old_headers) if column not in old_column_of.values()]
    only_new = [header for column, header in enumerate(new_headers) if column not in old_column_of]
    return SavedComparison(
        old=printable(str(old_folder)),
        new=printable(str(new_folder)),
        data=new.table.title,
        pictures=len(rows),
        trained_on=int(is_trained_on.sum()),
        all_trained_on=bool(is_trained_on.all()),
        overall_labels=[new_headers[column] for column in overall],
        overall=_paired(old.together([old_column_of[column] for column in overall]), new.together(overall), groups),
        labels=labels,
        not_compared=[*only_old, *only_new],
        disagreements=sorted(disagreements, key=lambda disagreement: ("old", "new", None).index(disagreement.right)),
    )


def _shared_columns(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """From each of the new model's columns to the old one's, if it has that header too."""
    shared = {}
    for column, header in enumerate(new):
        alike = [other for other, old_header in enumerate(old) if is_same_header(old_header, header)]
        if alike:
            shared[column] = old.index(header) if header in old else alike[0]
    if not shared:
        raise InputError(
            f"the models share no column: the first has {first_few(old)}, and the second has {first_few(new)}. "
            "Check each with `czsl evaluate`."
        )
    return shared


def _same_pictures(old: LabelTable, new: LabelTable) -> tuple[LabelTable, LabelTable]:
    """The rows that both have, in one order. Each lacks the pictures that have none of its own labels."""
    old_row_of = {path: row for row, path in enumerate(old.pictures.paths)}
    rows = [row for row, path in enumerate(new.pictures.paths) if path in old_row_of]
    if not rows:
        raise InputError(f"no picture of {new.title} has labels for both models.")
    return old.take([old_row_of[new.pictures.paths[row]] for row in rows]), new.take(rows)


def _trained_on_by_any(models: Sequence[StoredModel], table: LabelTable) -> np.ndarray:
    by_any = np.zeros(len(table), bool)
    for model in models:
        is_trained_on = model.was_trained_on(table.pictures.digests)
        if is_trained_on is None:
            warn_of_unknown_training(model.folder)
        else:
            by_any |= is_trained_on
    return by_any


def _answered(model: StoredModel, table: LabelTable) -> Answered:
    return Answered(table, observe(model.saved, table, model.saved.default_world).outcomes)


def _paired(old: Verdicts, new: Verdicts, groups: np.ndarray) -> PairedResult | None:
    is_labelled = old.is_labelled & new.is_labelled
    old_hits, new_hits = (Hits(verdicts.is_right, is_labelled.astype(float), groups) for verdicts in (old, new))
    old_rate, new_rate = old_hits.rate(), new_hits.rate()
    if not (old_rate and new_rate):
        return None
    lead = new_hits.lead_over(old.is_right)
    assert lead.interval
    low, high = np.clip(lead.interval, -100, 100)
    return PairedResult(
        old=old_rate,
        new=new_rate,
        difference=Difference(mean=lead.mean, interval=(low, high)),
        better="new" if low > 0 else "old" if high < 0 else None,
        only_old_right=int((is_labelled & old.is_right & ~new.is_right).sum()),
        only_new_right=int((is_labelled & new.is_right & ~old.is_right).sum()),
    )


def _disagreements(old: Answered, new: Answered, column: int, old_column: int) -> Iterator[Disagreement]:
    old_verdicts = old.outcomes.columns[old_column]
    new_verdicts = new.outcomes.columns[column]
    is_labelled = old_verdicts.is_labelled & new_verdicts.is_labelled
    both_are_right = old_verdicts.is_right & new_verdicts.is_right
    for picture in np.flatnonzero(is_labelled & ~both_are_right).tolist():
        old_answer = old.answer(old_column, picture)
        new_answer = new.answer(column, picture)
        right: Side | None = None
        if old_verdicts.is_right[picture]:
            right = "old"
        elif new_verdicts.is_right[picture]:
            right = "new"
        if right or (old_answer or "").casefold() != (new_answer or "").casefold():
            yield Disagreement(
                path=printable(str(lasting_path(new.table.pictures.paths[picture]))),
                column=new.table.columns[column].header,
                label=answer_text(new.table.columns[column], new.outcomes.names[column].truth[picture]),
                old=old_answer,
                new=new_answer,
                right=right,
            )
