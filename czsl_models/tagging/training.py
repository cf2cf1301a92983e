"""Training a tagger's models on a table: one for each attribute with the object, and a linear layer for each set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from czsl_models.backbones.load import load_towers
from czsl_models.backbones.towers import Backbone
from czsl_models.core.devices import send
from czsl_models.core.inputs import chunks
from czsl_models.core.model import Model, build_model, embed_inputs
from czsl_models.core.precision import without_tf32
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import UNLABELLED, Pair, Split, Vocabulary, prompt_text
from czsl_models.data.label_table import Column, LabelTable
from czsl_models.data.splits.components import linked
from czsl_models.prompts.fixed import unit_text_features
from czsl_models.saved.probabilities import LISTED, LabelCounts, PairCounts, SetCounts, has_attribute
from czsl_models.saved.tagger import SetHead, appearance, embed_pictures, reference_means
from czsl_models.saved.tagging_results import Roles
from czsl_models.tagging.sets import PENALTIES, fit_set_heads, head_from_names
from czsl_models.training.loop import train_without_validation

# Every model scores pairs. A label that stands alone has one state, so its prompts read "a photo of a shirt". A table
# of sets alone has one object too, and its model only gives the features.
ONLY_STATE, ONLY_OBJECT = "a", "thing"
MOST_SUMMARISED = 2048  # pictures, from which the references are made


class EmbeddedPictures(NamedTuple):
    features: Tensor  # as the model's `embed` gives them
    appearances: Tensor


def pair_labels(table: LabelTable, state_column: int | None) -> Tensor:
    """[pictures, 2]: each picture's state in this column, and its object. Either may be `UNLABELLED`."""

    def names_in(column: int) -> Tensor:
        cells = table.columns[column].values
        return torch.tensor([names[0] if names else UNLABELLED for names in cells], dtype=torch.long)

    object_column = Roles.of(table.columns).object
    objects = torch.zeros(len(table), dtype=torch.long) if object_column is None else names_in(object_column)
    only_state = torch.where(objects == UNLABELLED, UNLABELLED, 0)
    states = only_state if state_column is None else names_in(state_column)
    return torch.stack([states, objects], 1)


def as_pairs(table: LabelTable, state_column: int | None) -> tuple[Split, Vocabulary]:
    """Every picture with this column as its state, and the vocabulary of a model that trains on them."""
    labels: list[Pair] = list(map(tuple, pair_labels(table, state_column).tolist()))
    pictures = table.pictures.labelled(labels)
    return pictures, Vocabulary(*_names(table, state_column), pictures.pairs)


def first_pairs(table: LabelTable) -> tuple[Split, Vocabulary]:
    """`as_pairs` for the first model, whose features the others share."""
    return as_pairs(table, Roles.of(table.columns).states[0])


def has_partial_labels(table: LabelTable) -> bool:
    """Whether the table needs a model that `takes_partial_labels`."""
    roles = Roles.of(table.columns)
    is_missing = pair_labels(table, roles.states[0]) == UNLABELLED
    return bool(roles.sets or len(roles.attributes) > 1 or (is_missing.sum(1) == 1).any())


def has_listed_names(table: LabelTable) -> bool:
    """Whether every name is a candidate, with or without pictures."""
    return any(column.is_listed for column in table.columns)


def name_matrix(column: Column) -> tuple[Tensor, Tensor]:
    """Whether each picture has each name, [pictures, names], and whether its label is known, [pictures]."""
    has_name = torch.zeros(len(column.values), len(column.names), dtype=torch.bool)
    rows = [row for row, names in enumerate(column.values) for _ in names or ()]
    has_name[rows, [name for names in column.values for name in names or ()]] = True
    return has_name, labelled_pictures(column)


def labelled_pictures(column: Column) -> Tensor:
    """Whether each picture's label is known, [pictures]. The empty set is a known label."""
    return torch.tensor([names is not None for names in column.values], dtype=torch.bool)


def count_labels(table: LabelTable) -> LabelCounts:
    """Count the pictures of each name and of each pair."""
    roles = Roles.of(table.columns)
    least = LISTED if has_listed_names(table) else 0
    of_pairs = []
    for state_column in roles.states:
        states, objects = _names(table, state_column)
        counts = PairCounts.of(pair_labels(table, state_column), len(states), len(objects))
        of_pairs.append(counts._replace(states=counts.states + least, objects=counts.objects + least))

    object_counts = of_pairs[0].objects
    object_labels = pair_labels(table, None)[:, 1]
    of_sets = []
    for column in roles.sets:
        has_name, is_known = name_matrix(table.columns[column])
        is_shown = torch.isin(torch.arange(len(object_counts)), object_labels[is_known])
        of_sets.append(SetCounts(has_name.sum(0).float() + least, has_attribute(is_shown, object_counts)))
    return LabelCounts(tuple(of_pairs), tuple(of_sets))


@dataclass(frozen=True)
class Trained:
    """The models of a tagger, all trained on the same pictures."""

    models: list[Model[Any]]  # for each of `Roles.states`
    sets: list[list[SetHead]]  # for each set, and each of its penalties
    sampled_rows: list[int]  # of the pictures that stand for the training set
    sampled_appearances: Tensor
    references: Tensor

    @classmethod
    def on(cls, settings: Settings, table: LabelTable, device: torch.device, penalties: Sequence[float] = ()) -> Self:
        """Train on every picture of a table.

        Args:
            settings: Of the model, which is trained once for each attribute.
            table: The pictures and their labels.
            device: Where the models run.
            penalties: The one that each set's folds chose. Without them, every set is fitted with all `PENALTIES`.
        """
        models = [_train_model(settings, table, column, device) for column in Roles.of(table.columns).states]
        heads = _fit_sets(models[0], table, penalties)
        rows = _sample(table)
        sample, _ = first_pairs(table.take(rows))
        appearances = embed(models[0], sample, with_features=False).appearances
        groups = linked(sample.digests, sample.groups, sample.originals)
        references = reference_means(appearances, groups) if rows else appearances
        return cls(models, heads, rows, appearances, references)


def _train_model(settings: Settings, table: LabelTable, state_column: int | None, device: torch.device) -> Model[Any]:
    """A model of one attribute with the object, from the pictures that have either label."""
    with_label = (pair_labels(table, state_column) != UNLABELLED).any(1).nonzero()[:, 0].tolist()
    pictures, vocabulary = as_pairs(table.take(with_label), state_column)
    model = build_model(settings, vocabulary, device)
    if Roles.of(table.columns).object is None:  # it only gives the sets their features
        return model
    return train_without_validation(model, pictures)


def _fit_sets(model: Model[Any], table: LabelTable, penalties: Sequence[float]) -> list[list[SetHead]]:
    """For each set, a head on the model's features for each of its penalties."""
    columns = [table.columns[column] for column in Roles.of(table.columns).sets]
    if not columns:
        return []
    pictures, _ = first_pairs(table)
    features = embed(model, pictures).features.flatten(1).cpu()
    heads = []
    for number, column in enumerate(columns):
        has_name, is_known = name_matrix(column)
        start = _first_head(model, column, features.shape[1])
        fitted = fit_set_heads(features, has_name, is_known, [penalties[number]] if penalties else PENALTIES, start)
        heads.append([head.to(model.device) for head in fitted])
    return heads


@torch.no_grad()
@without_tf32()
def embed(model: Model[Any], pictures: Split, with_features: bool = True) -> EmbeddedPictures:
    """Stored pictures' appearances, on the CPU, and their features unless those are not wanted."""
    if not pictures:  # a blank one gives the widths
        blank = torch.zeros(1, 3, model.resize.size, model.resize.size, dtype=torch.uint8, device=model.device)
        inputs, embedded = embed_pictures(model, blank)
        return EmbeddedPictures(embedded[:0], appearance(model, inputs, embedded)[:0].cpu())
    features, appearances = [], []
    for _, chunk in chunks(model.inputs(pictures)):
        inputs = send(chunk, model.device)
        embedded = embed_inputs(model, inputs)
        appearances.append(appearance(model, inputs, embedded).cpu())
        features.append(embedded if with_features else embedded[:0])
    return EmbeddedPictures(torch.cat(features), torch.cat(appearances))


def text_towers(model: Model[Any]) -> Backbone | None:
    """The model's backbone, if that can match texts with pictures."""
    towers = load_towers(model.settings.backbone, model.settings.pictures.size, model.device)
    return towers if towers and towers.aligned else None


def _first_head(model: Model[Any], column: Column, width: int) -> SetHead | None:
    """A set's head from its listed names alone, if the backbone can read them."""
    towers = text_towers(model) if column.is_listed else None
    if not towers:
        return None
    texts = [*map(prompt_text, column.names), f"{ONLY_STATE} {ONLY_OBJECT}"]
    with torch.no_grad():
        prompts = unit_text_features(towers, texts, model.settings.train)
    return head_from_names(prompts.cpu(), float(towers.logit_scale), width)


def _names(table: LabelTable, state_column: int | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The states and the objects of the model for this column."""
    object_column = Roles.of(table.columns).object
    states = (ONLY_STATE,) if state_column is None else table.columns[state_column].names
    objects = (ONLY_OBJECT,) if object_column is None else table.columns[object_column].names
    return states, objects


def _sample(table: LabelTable) -> list[int]:
    """At most `MOST_SUMMARISED` rows. Each label gives one before any gives two, so that rare ones stay familiar."""
    labels = list(zip(*(table.columns[column].values for column in Roles.of(table.columns).overall), strict=True))
    taken: Counter[object] = Counter()
    turn_of_row = {}
    for row in sorted(range(len(table)), key=lambda row: table.pictures.digests[row]):
        taken[labels[row]] += 1
        turn_of_row[row] = taken[labels[row]]
    return sorted(turn_of_row, key=lambda row: turn_of_row[row])[:MOST_SUMMARISED]
