"""What a model from a fit has beside its first attribute's weights, and how it tells a familiar picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.encoding import FEATURES, FrozenPass, Output, compute_joined
from czsl_models.core.model import Model, embed_inputs, encoder_of, restore_tensors, tensors_to_save
from czsl_models.saved.probabilities import LabelCounts, PairCounts, SetCounts
from czsl_models.saved.tagging_results import Rules

GROUPS_IN_A_MEAN = 8
BLANK_FACTOR = 4  # how much nearer to a blank picture an unfamiliar one is, in cosine distance
DIGEST_DIGITS = 12  # that a model keeps of each training picture's digest


class SetHead(NamedTuple):
    """A linear layer on a model's features, with a score for each name of a set."""

    weights: Tensor  # [names, width]
    biases: Tensor  # [names]

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(features.flatten(1), self.weights, self.biases)


@dataclass(frozen=True)
class Tagger:
    """What a model from `czsl fit` or `czsl refit` has beside its first attribute's weights."""

    rules: Rules
    others: tuple[Model[Any], ...]  # of the further attributes. They score the first model's features
    sets: tuple[SetHead, ...]
    counts: LabelCounts
    references: Tensor  # [references, width], the `reference_means` of the training pictures
    blanks: Tensor  # [3, width], the `appearance` of blank pictures
    trained_on: Tensor | None  # the `digest_numbers` of the training pictures. None before format 5

    def tensors(self) -> dict[str, Tensor]:
        tensors = {"references": self.references, "blanks": self.blanks}
        if self.trained_on is not None:
            tensors["trained_on"] = self.trained_on
        for number, counts in enumerate(self.counts.pairs):
            tensors |= {f"counts/{number}/{name}": tensor for name, tensor in counts._asdict().items()}
        for number, (head, of_set) in enumerate(zip(self.sets, self.counts.sets, strict=True)):
            tensors |= {f"sets/{number}/{name}": tensor for name, tensor in (head._asdict() | of_set._asdict()).items()}
        for number, model in enumerate(self.others, 1):
            tensors |= {f"attributes/{number}/{name}": tensor for name, tensor in tensors_to_save(model).items()}
        return tensors

    @classmethod
    def restore(cls, rules: Rules, others: tuple[Model[Any], ...], tensors: dict[str, Tensor]) -> Self:
        """Rebuild a tagger from what `tensors` gave. `others` are newly built, and get their weights here."""

        def fields(prefix: str, names: Sequence[str]) -> dict[str, Tensor]:
            return {name: tensors[f"{prefix}/{name}"] for name in names}

        for number, model in enumerate(others, 1):
            prefix = f"attributes/{number}/"
            weights = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            restore_tensors(model, weights)
        pair_counts = [PairCounts(**fields(f"counts/{n}", PairCounts._fields)) for n in range(1 + len(others))]
        set_counts = [SetCounts(**fields(f"sets/{n}", SetCounts._fields)) for n in range(len(rules.sets))]
        return cls(
            rules=rules,
            others=others,
            sets=tuple(SetHead(**fields(f"sets/{n}", SetHead._fields)) for n in range(len(rules.sets))),
            counts=LabelCounts(tuple(pair_counts), tuple(set_counts)),
            references=tensors["references"],
            blanks=tensors["blanks"],
            trained_on=tensors.get("trained_on"),
        )

    def was_trained_on(self, digests: Sequence[str]) -> np.ndarray | None:
        """For each picture, whether training had these very bytes. None if the model does not record that."""
        return None if self.trained_on is None else torch.isin(digest_numbers(digests), self.trained_on).numpy()


def digest_numbers(digests: Sequence[str]) -> Tensor:
    """The first digits of each picture's digest, as a number."""
    return torch.tensor([int(digest[:DIGEST_DIGITS], 16) for digest in digests], dtype=torch.long)


def frozen_outputs(model: Model[Any]) -> list[Output]:
    """The outputs of a frozen network that make up the model's input. Empty if it reads the picture itself."""
    if model.extractor:
        return [FEATURES, *model.moments]
    if model.lower_blocks and model.network_for_store():
        return [Output("tokens", model.lower_blocks.depth), *model.moments]
    return []


def fitted_dtype(model: Model[Any]) -> torch.dtype:
    """The precision in which a model that was just trained has seen its pictures."""
    return encoder_of(model).frozen_pass.dtype if frozen_outputs(model) else model.picture_dtype


def embed_pictures(model: Model[Any], pictures: Tensor, frozen: FrozenPass | None = None) -> tuple[Tensor, Tensor]:
    """The model's inputs for uint8 pictures, and its features of them.

    `frozen` computes the inputs, as it would for the store. Without it a CPU uses float32, which an export can trace.
    """
    inputs = pictures
    if frozen:
        inputs = frozen.joined(frozen_outputs(model), pictures)
    elif model.extractor:
        compute = partial(compute_joined, model.extractor, frozen_outputs(model), pictures)
        inputs = model.frozen_pass("features", compute)
    return inputs, embed_inputs(model, inputs)


def appearance(model: Model[Any], inputs: Tensor, features: Tensor) -> Tensor:
    """The unit vectors by which pictures are compared. A frozen feature is best, as `embed` may give only scores."""
    vectors = inputs[:, : model.extractor.width] if model.extractor else model.pooled(features)
    return F.normalize(vectors.float())


def reference_means(pictures: Tensor, groups: Sequence[Sequence[int]]) -> Tensor:
    """Summarise pictures' appearances as unit vectors that are each the mean of many, so that none can be read back.

    Each of the `groups` of rows counts as one, since its pictures may be nearly the same. The group that lies farthest
    from the rest is averaged with its nearest ones, until none is left (MDAV; Domingo-Ferrer and Torra, 2005). A mean
    has `GROUPS_IN_A_MEAN` groups or more, or all of them if there are fewer.
    """
    of_groups = F.normalize(torch.stack([pictures[list(rows)].mean(0) for rows in groups]))
    cosines = of_groups @ of_groups.T
    left = torch.ones(len(groups), dtype=torch.bool)  # the groups that are in no mean yet
    means = []
    while left.sum() >= 2 * GROUPS_IN_A_MEAN:
        farthest = (cosines @ left.float()).masked_fill(~left, torch.inf).argmin()
        members = cosines[farthest].masked_fill(~left, -torch.inf).topk(GROUPS_IN_A_MEAN).indices
        means.append(of_groups[members].mean(0))
        left[members] = False
    return F.normalize(torch.stack([*means, of_groups[left].mean(0)]))


def nearest_cosine(pictures: Tensor, references: Tensor) -> Tensor:
    return (pictures @ references.T).amax(1)


def familiarity(pictures: Tensor, references: Tensor, blanks: Tensor, least_cosine: float) -> Tensor:
    """Below zero for a picture that is far from every reference, or much nearer to a blank picture than to any."""
    nearest = nearest_cosine(pictures, references)
    from_blank = BLANK_FACTOR * (1 - nearest_cosine(pictures, blanks)) - (1 - nearest) + 1e-5
    return torch.minimum(nearest - least_cosine, from_blank)


@torch.no_grad()
def blank_appearances(model: Model[Any]) -> Tensor:
    """The appearances of a black, a grey and a white picture."""
    size = model.resize.size
    levels = torch.tensor([0, 128, 255], dtype=torch.uint8, device=model.device)
    inputs, features = embed_pictures(model, levels.view(-1, 1, 1, 1).repeat(1, 3, size, size))
    return appearance(model, inputs, features).cpu()
