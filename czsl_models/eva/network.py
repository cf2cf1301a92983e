"""EVA's network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl_models.backbones.blocks import LastBlock, first_adapted
from czsl_models.backbones.towers import ImageTower, TextTower, block_width
from czsl_models.baselines.equations import Labels
from czsl_models.core.encoding import Output, compute_joined, middle_blocks
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model import Batch, Primitives, encoder_of
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Split, Vocabulary, prompt_text
from czsl_models.eva import equations
from czsl_models.eva.adapter import Adapter
from czsl_models.eva.config import EvaConfig
from czsl_models.eva.middle import MiddleMap, shifted
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.fixed import FixedTexts, NameVectors, pair_texts
from czsl_models.prompts.learned import SoftPrompts, check_prefix
from czsl_models.prompts.model import PromptedModel, load_prompted_backbone


@dataclass(frozen=True)
class EvaCandidates:
    texts: Tensor  # [pairs, width]
    owners: Primitives  # [pairs], each pair's state and object
    whole_grid: bool  # whether they are every state with every object, state by state


@dataclass(frozen=True)
class Encoded:
    """The inputs of a step's losses. All but the logits are unit vectors."""

    images: Tensor  # [batch, width]
    variants: Tensor  # [batch, experts, width]
    pairs: Tensor  # [seen pairs, width], the texts
    states: Tensor  # [states, width]; with no rows if neither affinity is on
    objects: Tensor  # [objects, width]; likewise
    logits: Tensor  # [batch, seen pairs]


class Eva(PromptedModel[EvaCandidates]):
    """EVA. A variant may override `losses`, or set `adapter_class` to a subclass of `Adapter`.

    Args:
        settings: The trial's settings, whose `model` is an `EvaConfig`.
        vocabulary: The states, the objects and the seen pairs.
        device: Where the frozen towers are loaded.
    """

    adapter_class: type[Adapter] = Adapter
    embeds_under_autocast = True

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(settings, vocabulary, device)
        config = self.config
        image, text = self.backbone.image, self.backbone.text
        self.logit_scale = config.logit_scale or self.backbone.logit_scale

        image_blocks = config.image_blocks
        if image_blocks is not None and image.query is not None:
            image_blocks += 1  # a pooling head gets an adapter too
        image_scale = (config.adapter_scale or self.backbone.image_adapter_scale) * config.image_adapter_factor
        self.image_adapters = self._adapters_for(image, image_blocks, image_scale)
        self.text_adapters = self._adapters_for(text, config.text_blocks, config.adapter_scale or 1.0)

        # The blocks beneath the first adapter never change, so their outputs can come from the store.
        depth = first_adapted(image.blocks, self.image_adapters)
        if image_blocks is not None and depth > 0:
            self.lower_blocks = self.backbone.lower_blocks(depth)
            evenly_spaced = middle_blocks(len(image.blocks) - 1, config.middle_blocks if config.adapters else 0)
            self.moments = tuple(output for output in evenly_spaced if cast(int, output.depth) <= depth)
        self.middle = MiddleMap(len(self.moments), block_width(image), image.width) if self.moments else None

        self._prompt_kind: Prompts
        if config.prompts == "fixed":
            check_prefix(self.backbone, config.prefix)
            self.name_vectors = NameVectors(vocabulary, image.width, config.token_dropout)
            self._prompt_kind = FixedPrompts()
        else:
            self.prompts = SoftPrompts(self.backbone, vocabulary, config.prefix, config.token_dropout)
            self._prompt_kind = LearnedPrompts()
        self.log_tau = nn.Parameter(torch.zeros(2))  # of states and of objects (eq. 7, 8); the log keeps tau positive

    @classmethod
    def from_settings(cls, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> Self:
        """On SigLIP, fill in its defaults first, so that a saved model records the values that it was trained with."""
        backbone = load_prompted_backbone(settings, device)  # while this is held, the constructor loads no second copy
        if backbone.text.padding is not None:
            settings = settings.replace(cast(EvaConfig, settings.model).siglip_defaults())
        return cls(settings, vocabulary, device)

    @property
    def config(self) -> EvaConfig:
        return cast(EvaConfig, self.settings.model)

    @torch.no_grad()
    def prepare(self, train: Split) -> None:
        super().prepare(train)
        if self.middle:
            moments = as_tensor(encoder_of(self).read(train, *self.moments))
            means, _spreads = moments.unflatten(1, (len(self.moments), 2, -1)).unbind(2)  # [pictures, blocks, width]
            self.middle.fit(means, Labels.of(train, self.vocabulary))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        pooled, shift = self._pool(batch.inputs, self.settings.train.recompute)
        pairs, states, objects = self._training_texts()
        with torch.autocast(self.device.type, enabled=False):
            images = self._image_features(pooled, shift)
            logits = self.logit_scale * images @ pairs.T
            variants = shifted(self.variants(pooled), shift) if self.config.uses_variants else images[:, None]
            return self.losses(batch, Encoded(images, variants, pairs, states, objects, logits))

    def losses(self, batch: Batch, encoded: Encoded) -> dict[str, Tensor]:
        """Compute a step's losses. It is called in float32.

        Args:
            batch: The step's pictures, with their `states`, `objects` and `pairs`.
            encoded: The `logits` over the seen pairs, and the unit vectors of the pictures and the prompts.

        Returns:
            The objective under "loss", and its parts under their names. Each is a mean over the batch.
        """
        parts = {"pair": equations.pair_loss(encoded.logits, batch.pairs)}
        if self.config.text_to_image:
            log_probs = self._primitive_log_probs(encoded.logits, self.seen_owners)
            parts["state"] = equations.primitive_loss(log_probs.states, batch.states)
            parts["object"] = equations.primitive_loss(log_probs.objects, batch.objects)
        if self.config.uses_variants:
            parts["state_variant"] = self._variant_loss(encoded, encoded.states, batch.states)
            parts["object_variant"] = self._variant_loss(encoded, encoded.objects, batch.objects)
        return {"loss": equations.total_loss(parts, self.config), **parts}

    def variants(self, pooled: LastBlock) -> Tensor:
        """The pooled token with each expert's output in turn: [batch, experts, width]. Without adapters, just one."""
        if not self.image_adapters:
            return self._project(pooled.output)
        last = cast(Adapter, self.image_adapters[-1])
        return self._project(pooled.unadapted + last.each_expert(pooled.adapter_input[:, 0]))

    def embed(self, inputs: Tensor) -> Tensor:
        return self._image_features(*self._pool(inputs))

    def embed_pairs(self, pairs: Sequence[Pair]) -> EvaCandidates:
        texts = self._prompt_kind.unit_vectors(self, self.encode_pairs(pairs), self.owners(pairs))
        return self.candidates(pairs, texts)

    def candidates(self, pairs: Sequence[Pair], texts: Tensor) -> EvaCandidates:
        names = self.vocabulary
        whole_grid = len(pairs) == len(names.states) * len(names.objects) and list(pairs) == names.grid()
        return EvaCandidates(texts, self.owners(pairs), whole_grid)

    def encode_pairs(self, pairs: Sequence[Pair]) -> Tensor:
        return self._prompt_kind.encode_pairs(self, pairs)

    def score(self, features: Tensor, candidates: EvaCandidates) -> Tensor:
        logits = self.logit_scale * features @ candidates.texts.T
        if not (self.config.text_to_image and self.config.fusion_weight):
            return logits.log_softmax(1)
        if candidates.whole_grid and self.config.primitive_form == "softmax" and not logits.requires_grad:
            grid = logits.unflatten(1, (len(self.vocabulary.states), -1))
            return equations.fuse_grid(grid, self.log_tau, self.config.fusion_weight).flatten(1)
        log_probs = self._primitive_log_probs(logits, candidates.owners)
        return equations.fuse(logits, log_probs, candidates.owners, self.config.fusion_weight)

    @torch.no_grad()
    def expert_load(self) -> Primitives | None:
        return self._prompt_kind.expert_load(self)

    def _adapters_for(self, tower: ImageTower | TextTower, blocks: int | None, scale: float) -> nn.ModuleList:
        config = self.config
        depth = len(tower.blocks)
        count = min(depth if blocks is None else blocks, depth) if config.adapters else 0
        return nn.ModuleList(self.adapter_class(block_width(tower), config, scale) for _ in range(count))

    def _pool(self, inputs: Tensor, recompute: bool = False) -> tuple[LastBlock, Tensor | None]:
        """Run the image tower, and any map of the middle blocks. `inputs` are pictures, or their cached tokens."""
        shift = None
        if self.lower_blocks and inputs.ndim == 4:  # compute what the cache would hold for these pictures
            outputs = [Output("tokens", self.lower_blocks.depth), *self.moments]
            inputs = self.frozen_in_step(partial(compute_joined, self.backbone.extractor, outputs, inputs))
        if self.middle:  # two rows for each middle block follow the tokens: their mean, and their spread
            inputs, moments = inputs.tensor_split([-2 * len(self.moments)], dim=1)
            means = moments[:, ::2]
            shift = self.middle(means)
        return self.backbone.image.forward(inputs, self.image_adapters, recompute), shift

    def _image_features(self, pooled: LastBlock, shift: Tensor | None) -> Tensor:
        """Each picture's unit vector, from what `_pool` gave: [batch, width]."""
        return shifted(self._project(pooled.output), shift)[:, 0]

    def _training_texts(self) -> Sequence[Tensor]:
        """The unit vectors of the seen pairs' prompts, of the states' and of the objects'."""
        features = self._prompt_kind.encode_for_training(self)
        texts = self._prompt_kind.unit_vectors(self, features, self.seen_owners)
        seen = len(self.vocabulary.seen)
        return texts.tensor_split([seen, seen + len(self.vocabulary.states)])

    def _project(self, tokens: Tensor) -> Tensor:
        return self.space.image(self.backbone.image.project(tokens))

    def _primitive_log_probs(self, logits: Tensor, owners: Primitives) -> Primitives:
        literal = self.config.primitive_form == "literal"
        states, objects = len(self.vocabulary.states), len(self.vocabulary.objects)
        return Primitives(
            equations.primitive_log_probs(logits, owners.states, states, self.log_tau[0], literal),
            equations.primitive_log_probs(logits, owners.objects, objects, self.log_tau[1], literal),
        )

    def _variant_loss(self, encoded: Encoded, texts: Tensor, labels: Tensor) -> Tensor:
        chosen = equations.select_variant(encoded.variants, texts[labels], encoded.images, self.config)
        return equations.variant_loss(chosen, texts, labels, self.logit_scale)


class Prompts(ABC):
    """One of EVA's two kinds of prompt. Their weights belong to the model, so each method is given the model."""

    @abstractmethod
    def encode_pairs(self, model: Eva, pairs: Sequence[Pair]) -> Tensor:
        """The text tower's features of these pairs' prompts: [pairs, width]."""

    @abstractmethod
    def encode_for_training(self, model: Eva) -> Tensor:
        """The features of the seen pairs' prompts (eq. 4), then of the states' and objects' (eq. 11) if needed."""

    def unit_vectors(self, model: Eva, features: Tensor, owners: Primitives) -> Tensor:
        """Turn those features into the unit vectors that pictures are matched with."""
        return model.space.text(features)

    def expert_load(self, model: Eva) -> Primitives | None:
        """See `Model.expert_load`. None if a state or an object has no token of its own."""
        return None


class LearnedPrompts(Prompts):
    """The paper's prompts, made of the learned tokens in `model.prompts`."""

    def __init__(self) -> None:
        self.training_encoder: PromptEncoder | None = None  # made in the first step

    def encode_pairs(self, model: Eva, pairs: Sequence[Pair]) -> Tensor:
        return model.encoder(model.prompts.of_pairs(pairs))(model.prompts.table(), model.text_adapters)

    def encode_for_training(self, model: Eva) -> Tensor:
        soft = model.prompts
        if self.training_encoder is None:
            primitives = soft.of_states() + soft.of_objects() if model.config.uses_variants else []
            self.training_encoder = model.encoder(soft.of_pairs(model.vocabulary.seen) + primitives)
        return self.training_encoder(soft.table(), model.text_adapters)

    def expert_load(self, model: Eva) -> Primitives | None:
        """Count in the seen pairs' prompts. The last block is left out, since it computes only each prompt's end."""
        if len(model.text_adapters) < 2 or not model.config.top_k:
            return None
        *adapters, last = cast(list[Adapter], list(model.text_adapters))
        choices: list[list[Tensor]] = [[] for _ in adapters]

        def record_routing(depth: int, hidden: Tensor) -> Tensor:
            experts, _ = adapters[depth].route(hidden.flatten(0, -2))
            choices[depth].append(experts)
            return adapters[depth].forward(hidden)

        encoder = model.encoder(model.prompts.of_pairs(model.vocabulary.seen))
        recorders = [partial(record_routing, depth) for depth in range(len(adapters))]
        encoder(model.prompts.table(), [*recorders, last])
        routes = torch.stack([torch.cat(chunks) for chunks in choices])  # [blocks, tokens, K]
        chosen = F.one_hot(routes, model.config.routed_experts).sum(2).float()  # [blocks, tokens, experts]
        kinds = model.prompts.kinds(encoder.packed.tokens.flatten())
        return Primitives(chosen[:, kinds.states].mean(1), chosen[:, kinds.objects].mean(1))


class FixedPrompts(Prompts):
    """Prompts of the names' real words. The learned `model.name_vectors` are added to their features."""

    def __init__(self) -> None:
        self.training_texts: FixedTexts | None = None  # made in the first step

    def encode_pairs(self, model: Eva, pairs: Sequence[Pair]) -> Tensor:
        names = model.vocabulary
        is_open_world = len(pairs) == len(names.states) * len(names.objects)
        encode = _fixed_texts(model, pair_texts(names, pairs), is_reused=not is_open_world)
        return encode()

    def encode_for_training(self, model: Eva) -> Tensor:
        if self.training_texts is None:
            names = model.vocabulary
            primitives = (*names.states, *names.objects) if model.config.uses_variants else ()
            texts = [*pair_texts(names, names.seen), *map(prompt_text, primitives)]
            self.training_texts = _fixed_texts(model, texts, is_reused=True)
        return self.training_texts()

    def unit_vectors(self, model: Eva, features: Tensor, owners: Primitives) -> Tensor:
        return model.name_vectors.forward(model.space.text(features), owners)


def _fixed_texts(model: Eva, texts: Sequence[str], is_reused: bool) -> FixedTexts:
    """Only texts that are encoded many times have their tokens cached on disk."""
    train = model.settings.train if is_reused else model.settings.train.replace({"token_cache": 0})
    return FixedTexts(model.backbone, texts, model.config.prefix, model.text_adapters, train)
