"""SCEN's network."""

from functools import lru_cache
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.baselines.equations import Labels, fit_whitening
from czsl_models.baselines.probe import ClassifyingModel
from czsl_models.core.devices import send
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model import Batch, Primitives
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.scen import equations
from czsl_models.scen.config import ScenConfig
from czsl_models.scen.databases import NONE, Companions, draw_companions
from czsl_models.training.batches import MODEL_STREAM

SHRINKAGE = 0.7  # of the covariance that whitens the features
LEAST_DEVIATION = 1e-3  # for pictures that are all alike


class Whitening(nn.Module):
    """An addition to the paper. Features share a large mean, and states differ along directions of little variance."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(width))
        self.matrix = nn.Buffer(torch.eye(width))

    def fit(self, features: Tensor, labels: Labels) -> None:
        """Afterwards these features have a mean of 0 and, over all their dimensions, a variance of 1."""
        centre = features.mean(0)
        matrix = fit_whitening(features, labels, SHRINKAGE)
        deviation = ((features - centre) @ matrix).square().mean().sqrt()
        self.centre.copy_(centre)
        self.matrix.copy_(matrix / deviation.clamp(min=LEAST_DEVIATION))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return (features - self.centre) @ self.matrix


class Scen(ClassifyingModel):
    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        hidden = self.config.hidden_width
        code = self.config.code_width
        self.whitening = Whitening(self.width) if self.config.whitening else nn.Identity()
        self.dropout = nn.Dropout(self.config.feature_dropout)
        self.state_encoder = _mlp(self.width, hidden, code)
        self.object_encoder = _mlp(self.width, hidden, code)
        self.state_classifier = nn.Linear(code, len(vocabulary.states))
        self.object_classifier = nn.Linear(code, len(vocabulary.objects))
        if self.config.transition:
            self.generator = _mlp(2 * code, hidden, self.width)
            self.discriminator = _mlp(self.width, hidden, 1)

    @property
    def config(self) -> ScenConfig:
        return cast(ScenConfig, self.settings.model)

    def prepare(self, train: Split) -> None:
        @lru_cache(maxsize=1)
        def companions(epoch: int) -> Companions:
            random = np.random.default_rng([self.settings.seed, MODEL_STREAM, epoch])
            return draw_companions(train.labels, self.config.negatives, random)

        self._companions = companions
        features = as_tensor(self.inputs(train))
        if isinstance(self.whitening, Whitening):
            self.whitening.fit(features, Labels.of(train, self.vocabulary))
        self._train_features = self.whitening(features.to(self.device)).cpu()
        self._train_states = torch.tensor(train.labels)[:, 0]

    def objectives(self) -> dict[str, list[nn.Parameter]]:
        rest = [weight for name, weight in self.named_parameters() if not name.startswith("discriminator.")]
        adversarial = {"discriminator": list(self.discriminator.parameters())} if self.config.transition else {}
        return {**adversarial, "loss": rest}

    def codes(self, features: Tensor) -> Primitives:
        """Encode features into their state codes and object codes (eq. 4)."""
        return Primitives(self._state_codes(features), self._object_codes(features))

    def embed(self, inputs: Tensor) -> Tensor:
        return super().embed(self.whitening(inputs))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        companions = self._companions(batch.epoch)
        features = self.whitening(batch.inputs)
        codes = self.codes(features)
        state_sources = companions.other_state[batch.samples]
        if batch.objective == "discriminator":
            virtual = self._virtual(codes, state_sources).detach()
            losses = equations.discriminator_loss(self._discriminate(features), self._discriminate(virtual))
            return {"discriminator": _masked_mean(losses, state_sources)}

        parts = {"classification": self.classification_loss(codes, batch.states, batch.objects).mean()}
        if self.config.contrastive:
            parts |= self._contrastive_losses(codes, companions, batch.samples)
        if self.config.transition:
            virtual = self._virtual(codes, state_sources)
            states = send(self._train_states[state_sources], self.device)
            reclassification = self.classification_loss(self.codes(virtual), states, batch.objects)  # eq. 10
            parts["generator"] = _masked_mean(equations.generator_loss(self._discriminate(virtual)), state_sources)
            parts["reclassification"] = _masked_mean(reclassification, state_sources)
        return {"loss": equations.total_loss(parts, self.config), **parts}

    def _contrastive_losses(self, codes: Primitives, companions: Companions, samples: np.ndarray) -> dict[str, Tensor]:
        irrelevant = companions.irrelevant[samples]
        negatives = self._codes_of(irrelevant)  # the same pictures in both spaces
        same_state = self._state_codes(self._features(companions.same_state[samples]))
        same_object = self._object_codes(self._features(companions.same_object[samples]))
        config = self.config
        of_states = equations.contrastive_loss(codes.states, same_state, negatives.states, config.state_temperature)
        of_objects = equations.contrastive_loss(
            codes.objects, same_object, negatives.objects, config.object_temperature
        )
        return {
            "state_contrastive": _masked_mean(of_states, irrelevant[:, 0]),
            "object_contrastive": _masked_mean(of_objects, irrelevant[:, 0]),
        }

    def _state_codes(self, features: Tensor) -> Tensor:
        codes: Tensor = self.state_encoder(self.dropout(features))
        return codes

    def _object_codes(self, features: Tensor) -> Tensor:
        codes: Tensor = self.object_encoder(self.dropout(features))
        return codes

    def _codes_of(self, samples: np.ndarray) -> Primitives:
        """Each picture is encoded once, since in a small set a batch draws the same ones many times."""
        distinct, places = np.unique(samples, return_inverse=True)
        codes = self.codes(self._features(distinct))
        rows = send(torch.from_numpy(places), self.device)
        return Primitives(F.embedding(rows, codes.states), F.embedding(rows, codes.objects))

    def _virtual(self, codes: Primitives, state_sources: np.ndarray) -> Tensor:
        """The feature of each anchor's object in the state of its picture in `state_sources` (eq. 9)."""
        state_codes = self._state_codes(self._features(state_sources))
        virtual: Tensor = self.generator(torch.cat([state_codes, codes.objects], dim=1))
        return virtual

    def _discriminate(self, features: Tensor) -> Tensor:
        logits: Tensor = self.discriminator(features)
        return logits[:, 0]

    def _features(self, samples: np.ndarray) -> Tensor:
        return send(self._train_features[samples], self.device)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _masked_mean(losses: Tensor, companions: np.ndarray) -> Tensor:
    """An anchor with no companion counts as zero, so that the mean is the same however a batch is divided."""
    return (losses * send(torch.from_numpy(companions != NONE), losses.device)).mean()
