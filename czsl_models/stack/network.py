"""The model `stack`."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.load import load_extractor_and_text
from czsl_models.baselines.equations import Labels
from czsl_models.core.encoding import middle_blocks
from czsl_models.core.inputs import chunks
from czsl_models.core.model import Batch, Member, Model, Primitives, with_more_names
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Split, Vocabulary, prompt_text
from czsl_models.errors import InputError
from czsl_models.prompts.fixed import pair_texts, unit_text_features
from czsl_models.stack.config import StackConfig
from czsl_models.stack.members import GdaMember, Parts, TextMember, Texts
from czsl_models.stack.weights import HeldOut, combine, equal_weights, fit_weights, inner_folds, spreads

FEWEST_HELD_OUT = 20  # pictures, to fit the weights
HELD_OUT_SCORES = 1 << 22  # no more pictures are held out than give so many scores
SAMPLED_PICTURES = 1000  # to measure the spread of the logits
# For a model that starts from its names:
FEWEST_HELD_OUT_FROM_NAMES = 5
TEXT_IN_PICTURES = 20  # with so many labels, the text starts at half its weight, and the other members at half theirs
MEAN_IN_PICTURES = 10  # with so many, half of their mean is subtracted for the text member


class StackCandidates(NamedTuple):
    owners: Primitives  # [pairs], each pair's state and object
    texts: Texts | None


class Stack(Model[StackCandidates]):
    """A weighted sum of members' logits: `gda` on each of several views of a picture, and its match with text.

    The views are the last feature, and the mean and the spread of each middle block's tokens.
    """

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        name = settings.backbone
        extractor, towers = load_extractor_and_text(name, settings.pictures.size, device)
        self.extractor = extractor
        self.backbone_info = extractor.info
        self._towers = None if self.config.text == "none" else towers
        if self.config.text in ("pairs", "names") and not self._towers:
            raise InputError(f"{name} has no text tower that is aligned with its pictures. Leave out --model.text.")

        self.moments = middle_blocks(len(extractor.block_widths), self.config.blocks)
        self._widths = {"last feature": extractor.width}  # by the name of each view
        for block in self.moments:
            width = extractor.block_widths[cast(int, block.depth) - 1]
            self._widths[f"block {block.depth} mean"] = width
            self._widths[f"block {block.depth} spread"] = width

        self.gda_members = nn.ModuleList(GdaMember(width, vocabulary) for width in self._widths.values())
        self.text_member = TextMember(extractor.width) if self._towers else None
        count = len(self._member_names)
        self.weights = nn.Buffer(torch.zeros(count, 3))  # for each member's three `Parts`
        self.spreads = nn.Buffer(torch.zeros(count, 3))  # of each part's logits on the train pictures

    @property
    def config(self) -> StackConfig:
        return cast(StackConfig, self.settings.model)

    @torch.no_grad()
    def prepare(self, train: Split) -> None:
        """Fit the weights by cross-validation within the train pictures, and the members to all of them."""
        if self.config.from_names and not train:
            self.weights.copy_(self._first_weights(0))
            return
        features = torch.cat([self.embed(chunk) for _, chunk in chunks(self.inputs(train))])
        labels = Labels.of(train, self.vocabulary).imputed()
        pairs = self.vocabulary.grid() if self.config.from_names else train.pairs
        candidates = self.embed_pairs(pairs)
        fits_weights = self.config.weights != "equal"
        folds = list(self._cross_validate(train, features, labels, pairs, candidates)) if fits_weights else []

        self._fit_members(features, labels)
        sample = features[:: 1 + len(features) // SAMPLED_PICTURES].to(self.device)
        self.spreads.copy_(torch.stack([spreads(parts) for parts in self._parts(sample, candidates)]))
        weights = self._first_weights(len(train))
        if fits_weights and self._are_enough(folds):
            weights = fit_weights(folds, weights, candidates.owners, by_part=self.config.weights == "parts")
        self.weights.copy_(weights)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """It has no objective, so the loop takes no step."""
        return {}

    def embed(self, inputs: Tensor) -> Tensor:
        """The views side by side, each as a unit vector."""
        return torch.cat([F.normalize(view) for view in self._views(inputs)], 1)

    def embed_pairs(self, pairs: Sequence[Pair]) -> StackCandidates:
        return StackCandidates(Primitives(*torch.tensor(pairs, device=self.device).T), self._texts())

    @cached_property
    def prompt_features(self) -> Tensor | None:
        """Unit vectors: of every pair, or of the states and then the objects."""
        if not self._towers:
            return None
        names = self.vocabulary
        of_names = list(map(prompt_text, (*names.states, *names.objects)))
        texts = pair_texts(names, names.grid()) if self._text == "pairs" else of_names
        return unit_text_features(self._towers, texts, self.settings.train)

    def cache_prompts(self, pairs: Sequence[Pair]) -> None:
        self.embed_pairs(pairs)

    def score(self, features: Tensor, candidates: StackCandidates) -> Tensor:
        return combine(self._parts(features, candidates), self.weights, candidates.owners).log_softmax(1)

    def name_features(self) -> Primitives:
        last = cast(GdaMember, self.gda_members[0])
        return Primitives(last.states, last.objects)

    def with_names(self, states: Sequence[str], objects: Sequence[str]) -> Self:
        """Only the text member knows anything of a new name."""
        if not self._towers:
            return super().with_names(states, objects)
        return with_more_names(self.with_settings(self.settings.replace({"model.text": self._text})), states, objects)

    def pooled(self, features: Tensor) -> Tensor:
        return self._views(features)[0]

    def members(self) -> list[Member]:
        members = []
        for number, name in enumerate(self._member_names):
            alone = self.with_settings(self.settings)
            alone._buffers = {**self._buffers, "weights": torch.zeros_like(self.weights)}
            alone.weights[number] = 1
            states, objects, _ = (self.weights * self.spreads)[number].tolist()
            members.append(Member(name, states, objects, alone))
        return members

    @property
    def _member_names(self) -> list[str]:
        return [*self._widths, "text"] if self._towers else list(self._widths)

    @property
    def _text(self) -> str:
        """The setting `text`, with auto resolved."""
        if self.config.text != "auto":
            return self.config.text
        is_small = len(self.vocabulary.states) * len(self.vocabulary.objects) <= self.config.pair_prompts
        return "pairs" if is_small else "names"

    def _texts(self) -> Texts | None:
        features = self.prompt_features
        names = self.vocabulary
        if features is None:
            return None
        if self._text == "pairs":
            known = names.grid() if self.config.from_names else names.seen
            return Texts.of_grid(features.unflatten(0, (len(names.states), -1)), known)
        of_states, of_objects = features.tensor_split([len(names.states)])
        return Texts(of_states, of_objects, None)

    def _views(self, features: Tensor) -> Sequence[Tensor]:
        return torch.split(features, list(self._widths.values()), 1)

    def _first_weights(self, pictures: int) -> Tensor:
        """The weights that the fit starts from, for so many train pictures. Usually they are equal.

        In a model that starts from its names, the text has the backbone's own scale at first, and gives way to the
        other members as labels come.
        """
        weights = equal_weights(self.spreads)
        if not (self.config.from_names and self._towers):
            return weights
        of_text = TEXT_IN_PICTURES / (TEXT_IN_PICTURES + pictures)
        weights = (1 - of_text) * weights
        weights[-1] = of_text * float(self._towers.logit_scale)
        return weights

    def _fit_members(self, features: Tensor, labels: Labels) -> None:
        views = self._views(features)
        from_names = self.config.from_names
        for member, view in zip(cast(Sequence[GdaMember], self.gda_members), views, strict=True):
            member.fit(view, labels, self.config.shrinkage)
            if from_names:
                member.stay_neutral(labels)
        if self.text_member:
            trust = len(features) / (len(features) + MEAN_IN_PICTURES) if from_names else 1.0
            self.text_member.fit(views[0], labels, trust)

    def _parts(self, features: Tensor, candidates: StackCandidates) -> list[Parts]:
        views = self._views(features)
        parts = [member(view, candidates.owners) for member, view in zip(self.gda_members, views, strict=True)]
        return [*parts, self.text_member(views[0], *candidates)] if self.text_member else parts

    def _cross_validate(
        self, train: Split, features: Tensor, labels: Labels, pairs: Sequence[Pair], candidates: StackCandidates
    ) -> Iterator[HeldOut]:
        """Fit the members without each fold in turn and score its pictures, until enough have been held out."""
        column_of_pair = {pair: number for number, pair in enumerate(pairs)}
        columns = torch.tensor([column_of_pair.get(label, -1) for label in train.labels])
        most_pictures = min(HELD_OUT_SCORES // len(pairs), self.config.held_out or math.inf)
        room = max(int(most_pictures), FEWEST_HELD_OUT)
        for fitted, scored in inner_folds(train, self.settings.seed, self.config.from_names):
            self._fit_members(features[fitted], labels.take(fitted))
            rows = scored[:room]
            parts = self._parts(features[rows].to(self.device), candidates)
            unseen = ~torch.isin(torch.arange(len(pairs)), columns[fitted])
            yield HeldOut(parts, rows, columns[rows].to(self.device), unseen.to(self.device))
            room -= len(scored)
            if room <= 0:
                break

    def _are_enough(self, folds: Sequence[HeldOut]) -> bool:
        """Whether the folds hold out enough pictures to fit the weights. If not, it warns, except `from_names`."""
        held_out = len({row for fold in folds for row in fold.rows.tolist()})
        if self.config.from_names:
            return held_out >= FEWEST_HELD_OUT_FROM_NAMES
        if held_out < FEWEST_HELD_OUT:
            logging.getLogger(__name__).warning(
                f"stack gives its members equal weights, since it could hold out only {held_out} pictures to fit them"
            )
        return held_out >= FEWEST_HELD_OUT
