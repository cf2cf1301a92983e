"""EVA's two kinds of prompt. Their weights belong to the model, so each method is given the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.model import Primitives
from czsl_models.data.dataset import Pair, prompt_text
from czsl_models.eva.adapter import Adapter
from czsl_models.prompts.encoder import PromptEncoder
from czsl_models.prompts.fixed import FixedTexts, pair_texts

if TYPE_CHECKING:
    from czsl_models.eva.network import Eva


class Prompts(ABC):
    @abstractmethod
    def encode_pairs(self, model: "Eva", pairs: Sequence[Pair]) -> Tensor:
        """The text tower's features of these pairs' prompts: [pairs, width]."""

    @abstractmethod
    def encode_for_training(self, model: "Eva") -> Tensor:
        """The features of the seen pairs' prompts (eq. 4), then of the states' and objects' (eq. 11) if needed."""

    def unit_vectors(self, model: "Eva", features: Tensor, owners: Primitives) -> Tensor:
        """Turn those features into the unit vectors that pictures are matched with."""
        return model.space.text(features)

    def expert_load(self, model: "Eva") -> Primitives | None:
        """See `Model.expert_load`. None if a state or an object has no token of its own."""
        return None


class LearnedPrompts(Prompts):
    """The paper's prompts, made of the learned tokens in `model.prompts`."""

    def __init__(self) -> None:
        self.training_encoder: PromptEncoder | None = None  # made in the first step

    def encode_pairs(self, model: "Eva", pairs: Sequence[Pair]) -> Tensor:
        return model.encoder(model.prompts.of_pairs(pairs))(model.prompts.table(), model.text_adapters)

    def encode_for_training(self, model: "Eva") -> Tensor:
        soft = model.prompts
        if self.training_encoder is None:
            primitives = soft.of_states() + soft.of_objects() if model.config.uses_variants else []
            self.training_encoder = model.encoder(soft.of_pairs(model.vocabulary.seen) + primitives)
        return self.training_encoder(soft.table(), model.text_adapters)

    def expert_load(self, model: "Eva") -> Primitives | None:
        """Count in the seen pairs' prompts. The last block is left out, since it computes only each prompt's end."""
        if len(model.text_adapters) < 2 or not model.config.top_k:
            return None
        *adapters, last = cast(list[Adapter], list(model.text_adapters))
        choices: list[list[Tensor]] = [[] for _ in adapters]

        def record_routing(depth: int, hidden: Tensor) -> Tensor:
            choices[depth].append(adapters[depth].route(hidden.flatten(0, -2))[0])
            return adapters[depth].forward(hidden)

        encoder = model.encoder(model.prompts.of_pairs(model.vocabulary.seen))
        encoder(model.prompts.table(), [*(partial(record_routing, depth) for depth in range(len(adapters))), last])
        chosen = F.one_hot(torch.stack(list(map(torch.cat, choices))), model.config.routed_experts).sum(2).float()
        kinds = model.prompts.kinds(encoder.packed.tokens.flatten())
        return Primitives(chosen[:, kinds.states].mean(1), chosen[:, kinds.objects].mean(1))


class FixedPrompts(Prompts):
    """Prompts of the names' real words. The learned `model.name_vectors` are added to their features."""

    def __init__(self) -> None:
        self.training_texts: FixedTexts | None = None  # made in the first step

    def encode_pairs(self, model: "Eva", pairs: Sequence[Pair]) -> Tensor:
        names = model.vocabulary
        is_open_world = len(pairs) == len(names.states) * len(names.objects)
        return _fixed_texts(model, pair_texts(names, pairs), is_reused=not is_open_world)()

    def encode_for_training(self, model: "Eva") -> Tensor:
        if self.training_texts is None:
            names = model.vocabulary
            primitives = (*names.states, *names.objects) if model.config.uses_variants else ()
            texts = [*pair_texts(names, names.seen), *map(prompt_text, primitives)]
            self.training_texts = _fixed_texts(model, texts, is_reused=True)
        return self.training_texts()

    def unit_vectors(self, model: "Eva", features: Tensor, owners: Primitives) -> Tensor:
        return model.name_vectors.forward(model.space.text(features), owners)


def _fixed_texts(model: "Eva", texts: Sequence[str], is_reused: bool) -> FixedTexts:
    """Only texts that are encoded many times have their tokens cached on disk."""
    train = model.settings.train if is_reused else model.settings.train.replace({"token_cache": 0})
    return FixedTexts(model.backbone, texts, model.config.prefix, model.text_adapters, train)
