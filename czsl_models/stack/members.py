"""The members of a stack. Each gives logits in three parts: for the state, for the object, and for their pairing."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.baselines.equations import Labels, fit_means
from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Pair, Vocabulary

# The members are fitted in float32. With less shrinkage, a singular covariance could not be factorised; and a view
# with less variance has only rounding errors.
LEAST_SHRINKAGE, LEAST_VARIANCE = 1e-3, 1e-8


class Parts(NamedTuple):
    """A pair's logit is the sum of its state's, its object's and its own."""

    states: Tensor  # [pictures, states]
    objects: Tensor  # [pictures, objects]
    pairs: Tensor  # [pictures, candidates], or [1, candidates] if it is the same for every picture


class GdaMember(nn.Module):
    """`gda` on one view of the pictures. A name whose rows are all zero stands for an average one."""

    def __init__(self, width: int, names: Vocabulary) -> None:
        super().__init__()
        states, objects = len(names.states), len(names.objects)
        self.centre = nn.Buffer(torch.zeros(width))  # of the view in training
        self.mean = nn.Buffer(torch.zeros(width))  # of the centred view, if every pair were equally common
        self.states = nn.Buffer(torch.zeros(states, width))
        self.state_biases = nn.Buffer(torch.zeros(states))
        self.objects = nn.Buffer(torch.zeros(objects, width))
        self.object_biases = nn.Buffer(torch.zeros(objects))
        self.pair_biases = nn.Buffer(torch.zeros(states, objects))

    def fit(self, view: Tensor, labels: Labels, shrinkage: float) -> None:
        """Fit the member to the train pictures' view [pictures, width].

        A pair's logit is x' C⁻¹ u - u' C⁻¹ u / 2, where C is the covariance and u = s + o is the pair's mean. That
        expands into terms of the state s, terms of the object o, and -s' C⁻¹ o for the pair.
        """
        centre = view.mean(0)
        self.centre.copy_(centre)
        centred = F.normalize(view - centre)
        fitted = fit_means(centred, labels)
        residuals = fitted.residuals(centred, labels)
        states = fitted.states - fitted.states.mean(0)
        objects = fitted.objects - fitted.objects.mean(0)
        solved = solve_covariance(residuals, torch.cat([states, objects]), max(shrinkage, LEAST_SHRINKAGE))
        of_states, of_objects = solved.tensor_split([len(states)])
        self.mean.copy_(fitted.balanced)
        self.states.copy_(of_states)
        self.objects.copy_(of_objects)
        self.state_biases.copy_(-(of_states * states).sum(1) / 2)
        self.object_biases.copy_(-(of_objects * objects).sum(1) / 2)
        self.pair_biases.copy_(-of_states @ objects.T)

    def stay_neutral(self, labels: Labels) -> None:
        """Give each name that has no picture the mean logit of those that have, so that the text decides on it."""
        sides = (self.states, self.state_biases), (self.objects, self.object_biases)
        for shares, tensors in zip(labels, sides, strict=True):
            has_pictures = shares.any(0).to(self.mean.device)
            if has_pictures.any():
                for tensor in tensors:
                    tensor[~has_pictures] = tensor[has_pictures].mean(0)

    def forward(self, view: Tensor, owners: Primitives) -> Parts:
        centred = F.normalize(view - self.centre) - self.mean
        return Parts(
            F.linear(centred, self.states, self.state_biases),
            F.linear(centred, self.objects, self.object_biases),
            self.pair_biases[None, owners.states, owners.objects],
        )


def solve_covariance(residuals: Tensor, rows: Tensor, shrinkage: float) -> Tensor:
    """`rows` [names, width] times the inverse of the shrunk covariance of `residuals` [pictures, width]."""
    pictures, width = residuals.shape
    ridge = shrinkage * residuals.square().mean().clamp(min=LEAST_VARIANCE)
    scaled = residuals * ((1 - shrinkage) / pictures) ** 0.5

    def solve(gram: Tensor, right: Tensor) -> Tensor:
        gram.diagonal().add_(ridge)
        return torch.cholesky_solve(right, torch.linalg.cholesky(gram))

    if pictures < width:  # the same solution from the smaller system, by Woodbury's identity
        return torch.div(rows - solve(scaled @ scaled.T, scaled @ rows.T).T @ scaled, ridge)
    return solve(scaled.T @ scaled, rows.T).T


class Texts(NamedTuple):
    """The features of prompts, in the same three parts."""

    states: Tensor  # [states, width]
    objects: Tensor  # [objects, width]
    pairs: Tensor | None  # [states, objects, width]

    @classmethod
    def of_grid(cls, texts: Tensor, seen: Sequence[Pair]) -> "Texts":
        """From a prompt for every pair, [states, objects, width]. Names that are added later enter no mean."""
        known_states, known_objects = (sorted(set(side)) for side in zip(*seen, strict=True))
        centred = texts - texts[known_states][:, known_objects].mean((0, 1))
        states, objects = centred[:, known_objects].mean(1), centred[known_states].mean(0)
        return cls(states, objects, centred - states[:, None] - objects)


class TextMember(nn.Module):
    """The picture's cosine with each prompt, less that of an average picture, since some prompts suit every picture."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))

    def fit(self, view: Tensor, labels: Labels, trust: float = 1.0) -> None:
        """Find the average picture. Only the share `trust` of it is used, since a few pictures are no fair average."""
        self.mean.copy_(trust * fit_means(view, labels).balanced)

    def forward(self, view: Tensor, owners: Primitives, texts: Texts) -> Parts:
        centred = view - self.mean
        if texts.pairs is None:
            pairs = view.new_zeros(1, len(owners.states))
        else:
            pairs = centred @ texts.pairs[owners.states, owners.objects].T
        return Parts(centred @ texts.states.T, centred @ texts.objects.T, pairs)
