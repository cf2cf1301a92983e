"""Pictures' labels as matrices, which can also say that a label is missing or has two values."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from czsl_models.data.dataset import Split, Vocabulary


class Labels(NamedTuple):
    """Each name's share of a picture. A row adds up to 1, or is all zero if the picture lacks that label."""

    states: Tensor  # [pictures, states]
    objects: Tensor  # [pictures, objects]

    @classmethod
    def of(cls, split: Split, names: Vocabulary) -> Self:
        tags = split.all_tags()
        states, objects = ([each[side] for each in tags] for side in (0, -1))
        return cls(_shares(states, len(names.states)), _shares(objects, len(names.objects)))

    def take(self, rows: Tensor | slice | list[int]) -> Self:
        return type(self)(self.states[rows], self.objects[rows])

    @property
    def is_complete(self) -> Tensor:
        return self.states.any(1) & self.objects.any(1)

    def imputed(self) -> Self:
        """Fill in a missing label with the names' frequencies among the pictures that share its other label."""
        if self.is_complete.all():
            return self

        def filled(own: Tensor, other: Tensor) -> Tensor:
            prior = own.sum(0) / own.sum().clamp(min=1)  # it counts as one picture
            counts = other @ (other.T @ own) + prior
            return torch.where(own.any(1, keepdim=True), own, counts / counts.sum(1, keepdim=True).clamp(min=1))

        return type(self)(filled(self.states, self.objects), filled(self.objects, self.states))


def _shares(values: list[tuple[int, ...]], count: int) -> Tensor:
    shares = torch.zeros(len(values), count)
    shares[[row for row, own in enumerate(values) for _ in own], [each for own in values for each in own]] = 1
    return shares / shares.sum(1, keepdim=True).clamp(min=1)
