"""Pictures' labels as matrices, which can also say that a label is missing."""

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
        states, objects = torch.tensor(split.labels, dtype=torch.long).reshape(-1, 2).T
        return cls(_one_hot(states, len(names.states)), _one_hot(objects, len(names.objects)))

    def take(self, rows: Tensor | slice | list[int]) -> Self:
        return type(self)(self.states[rows], self.objects[rows])

    @property
    def is_complete(self) -> Tensor:
        return self.states.any(1) & self.objects.any(1)

    def imputed(self) -> Self:
        """Fill in a missing label with the names' frequencies among the pictures that share its other label."""
        if self.is_complete.all():
            return self

        def filled(given: Tensor, other: Tensor) -> Tensor:
            prior = given.sum(0) / given.sum().clamp(min=1)  # it counts as one picture
            counts = other @ (other.T @ given) + prior
            return torch.where(given.any(1, keepdim=True), given, counts / counts.sum(1, keepdim=True).clamp(min=1))

        return type(self)(filled(self.states, self.objects), filled(self.objects, self.states))


def _one_hot(values: Tensor, count: int) -> Tensor:
    """An `UNLABELLED` value matches no name."""
    return (values[:, None] == torch.arange(count)).float()
