"""The baseline `gda`: Gaussian discriminant analysis on frozen features, with the zero-shot logit added."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.load import load_extractor_and_text
from czsl_models.baselines.config import GdaConfig
from czsl_models.baselines.equations import LEAST_VARIANCE, Labels, fit_gaussians
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model import Batch, Model, Primitives
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Split, Vocabulary
from czsl_models.errors import InputError
from czsl_models.prompts.fixed import pair_texts, unit_text_features

FIRST_SHRINKAGE = 0.5  # until validation has chosen one


class GdaCandidates(NamedTuple):
    means: Tensor  # [pairs, width], along the covariance's axes
    texts: Callable[[], Tensor]  # [pairs, width], unit vectors. They are encoded only if a zero-shot logit is added


class Gda(Model[GdaCandidates]):
    """Each pair is a Gaussian around the sum of its state's and its object's vector, and all share one covariance.

    The covariance is kept as its eigenvectors and eigenvalues, so that trying another shrinkage costs nothing.
    """

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        name = settings.backbone
        extractor, self._towers = load_extractor_and_text(name, settings.pictures.size, device)
        self.extractor = extractor
        self.backbone_info = extractor.info
        if self.config.zero_shot_weight and not self._towers:
            raise InputError(
                f"{name} has no text tower that is aligned with its pictures. Leave out --model.zero-shot-weight."
            )
        width = extractor.width
        self.mean = nn.Buffer(torch.zeros(width))
        self.states = nn.Buffer(torch.zeros(len(vocabulary.states), width))  # what each adds to the mean
        self.objects = nn.Buffer(torch.zeros(len(vocabulary.objects), width))
        self.axes = nn.Buffer(torch.eye(width))  # the covariance's eigenvectors, as columns
        self.variances = nn.Buffer(torch.ones(width))

    @property
    def config(self) -> GdaConfig:
        return cast(GdaConfig, self.settings.model)

    def prepare(self, train: Split) -> None:
        features = F.normalize(as_tensor(self.inputs(train)).double())
        fitted, covariance = fit_gaussians(features, Labels.of(train, self.vocabulary).imputed())
        variances, axes = torch.linalg.eigh(covariance)
        self.mean.copy_(fitted.mean)
        self.states.copy_(fitted.states)
        self.objects.copy_(fitted.objects)
        self.axes.copy_(axes)
        self.variances.copy_(variances.clamp(min=LEAST_VARIANCE))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """It has no objective, so the loop takes no step."""
        return {}

    def embed(self, inputs: Tensor) -> Tensor:
        return F.normalize(inputs)

    def embed_pairs(self, pairs: Sequence[Pair]) -> GdaCandidates:
        states, objects = torch.tensor(pairs, device=self.device).T
        means = (self.states @ self.axes)[states] + (self.objects @ self.axes)[objects]
        return GdaCandidates(means, cache(partial(self._texts, pairs)))

    def cache_prompts(self, pairs: Sequence[Pair]) -> None:
        if self._towers and self.config.zero_shot_weight != 0:
            self._texts(pairs)

    def score(self, features: Tensor, candidates: GdaCandidates) -> Tensor:
        """(x - m)' C⁻¹ u - u' C⁻¹ u / 2, with C shrunk towards a multiple of the identity."""
        shrinkage = self.config.shrinkage or FIRST_SHRINKAGE
        variances = (1 - shrinkage) * self.variances + shrinkage * self.variances.mean()
        logits = ((features - self.mean) @ self.axes / variances) @ candidates.means.T
        logits -= candidates.means.square() @ (0.5 / variances)
        if self._towers and self.config.zero_shot_weight:
            logits += self.config.zero_shot_weight * self._towers.logit_scale * features @ candidates.texts().T
        return logits.log_softmax(1)

    def name_features(self) -> Primitives:
        return Primitives(self.states, self.objects)

    def _texts(self, pairs: Sequence[Pair]) -> Tensor:
        assert self._towers
        return unit_text_features(self._towers, pair_texts(self.vocabulary, pairs), self.settings.train)
