"""The protocol between a model and everything that trains, scores or saves it.

Axes throughout: batch, pairs, states, objects, experts, tokens, and width for a feature's length.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Final, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from czsl_models.core.devices import keep_freed_memory
from czsl_models.core.encoding import FEATURES, PICTURES, Encoder, Encoding, Output, has_room, network_identity
from czsl_models.core.inputs import ROWS_AT_ONCE, BackboneInfo, Extractor, Inputs, LowerBlocks
from czsl_models.core.precision import autocast, exact_enough, is_finite, training_dtype, without_tf32
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Pictures, Split, Vocabulary
from czsl_models.data.images import Resize
from czsl_models.errors import InputError

Embedded = TypeVar("Embedded")
Result = TypeVar("Result")

PROMPT_FEATURES = "prompts/features"  # their name among a saved model's tensors


@dataclass(frozen=True)
class Batch:
    # uint8 pictures [batch, 3, size, size]; or features or cached tokens, followed by the model's `moments`
    inputs: Tensor
    states: Tensor  # [batch]
    objects: Tensor  # [batch]
    pairs: Tensor  # [batch], positions among the vocabulary's seen pairs
    samples: np.ndarray  # [batch], positions in the train split
    epoch: int
    objective: str = "loss"  # the one that is being minimised


@dataclass(frozen=True)
class Primitives:
    """One value for the states, and one for the objects."""

    states: Tensor
    objects: Tensor


class Model(nn.Module, ABC, Generic[Embedded]):
    """Its `state_dict` holds what training changes and what `prepare` fits, and never the backbone."""

    backbone_info: BackboneInfo
    extractor: Extractor | None = None  # with one, the model reads its cached features, and nothing is augmented
    lower_blocks: LowerBlocks | None = None  # if set, the model reads their cached output when there is one
    moments: tuple[Output, ...] = ()  # of middle blocks, which are appended to those features or that output
    pictures_at_once: int = 512  # the most pictures that `score` is given in one call
    embeds_under_autocast: bool = False  # whether `embed` and `embed_pairs` return float32 under autocast

    def __init__(self, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__()
        self.settings: Final = settings
        self.vocabulary = vocabulary
        self.device = device
        self._frozen_dtypes: dict[str, torch.dtype] = {}  # by the kind of work, once it has been checked

    @classmethod
    def from_settings(cls, settings: Settings, vocabulary: Vocabulary, device: torch.device) -> Self:
        """Construct the model. Override this to first fill in the settings whose defaults depend on the backbone."""
        return cls(settings, vocabulary, device)

    def with_settings(self, settings: Settings) -> Self:
        """A shallow copy that shares all weights and buffers. Only inference and memory settings may differ."""
        copied = copy(self)
        vars(copied)["settings"] = settings
        return copied

    @property
    def resize(self) -> Resize:
        info, pictures = self.backbone_info, self.settings.pictures
        return Resize(info.size, pictures.crop, info.resample if pictures.resample == "auto" else pictures.resample)

    def network_for_store(self) -> Extractor | None:
        """The image network whose outputs are stored."""
        return self.extractor

    def stored_outputs(self, split: Split, training: bool = False) -> list[Output]:
        """What it reads of each picture from the store: first its input, and then anything else."""
        config, lower = self.settings.pictures, self.lower_blocks
        if self.extractor:
            return [FEATURES, *self.moments]
        if not lower or (training and (config.rotation or config.perspective)):
            return [PICTURES, *self.moments * training]
        tokens = [Output("tokens", lower.depth), *[Output("tokens", lower.depth, mirrored=True)] * config.flip]
        tables = list(map(encoder_of(self).encoding.table, tokens))
        size = 4 * math.prod(lower.shape) * len(tokens) * (split.total or len(split))
        count = len(tokens) if training else 1
        fits = has_room(tables[:count], split.digests, size, self.settings.train.token_cache)
        if not fits:
            return [PICTURES, *self.moments * training]
        return [output for first in tokens[:count] for output in self._with_moments(first)]

    def inputs(self, split: Split) -> Inputs:
        """The model's input for each picture, from the store. `np.asarray` reads any part of it."""
        rows = self.read(split, self.stored_outputs(split)[0])
        return np.asarray(rows) if self.extractor else rows

    def read(self, split: Pictures, output: Output) -> Inputs:
        """This output of each picture, with the model's `moments` appended unless it is the picture itself."""
        return encoder_of(self).read(split, *self._with_moments(output))

    def _with_moments(self, first: Output) -> list[Output]:
        return [first, *(moment._replace(mirrored=first.mirrored) for moment in self.moments if first != PICTURES)]

    def frozen_pass(
        self, kind: str, compute: Callable[[], Result], sample: Callable[[], Result] | None = None
    ) -> Result:
        """Do work that needs no gradient. A GPU uses half precision, if that was nearly exact the first time.

        That check is of `sample`, if the work itself is too large to do twice.
        """
        if self.device.type != "cuda":
            return compute()

        def computed(work: Callable[[], Result], dtype: torch.dtype) -> Result:
            torch.clear_autocast_cache()  # within a caller's autocast, it has weights in the last precision tried
            with without_tf32(), autocast(self.device, dtype):
                return work()

        if kind not in self._frozen_dtypes:
            asked = self.settings.frozen_precision
            first = training_dtype(self.settings.train.precision if asked == "auto" else asked, self.device)
            self._frozen_dtypes[kind] = exact_enough(partial(computed, sample or compute), first, self.device)
        dtype = self._frozen_dtypes[kind]
        result = computed(compute, dtype)
        torch.clear_autocast_cache()
        has_overflowed = dtype == torch.float16 and not self.training and not is_finite(result)
        return computed(compute, torch.float32) if has_overflowed else result

    def frozen_in_step(self, compute: Callable[[], Tensor]) -> Tensor:
        """For the blocks beneath the adapters. Outside training, the caller has chosen the whole pass's precision."""
        return self.frozen_pass("lower blocks", compute) if self.training else compute()

    @property
    def picture_dtype(self) -> torch.dtype:
        """The precision in which `embed_inputs` has run its tower. Setting it takes the place of a GPU's check."""
        return self._frozen_dtypes.get("pictures", torch.float32)

    @picture_dtype.setter
    def picture_dtype(self, dtype: torch.dtype) -> None:
        self._frozen_dtypes["pictures"] = dtype

    @cached_property
    def prompt_features(self) -> Tensor | None:
        """Those of its fixed prompts, if they are to be saved with it, so that a prediction loads no text tower."""
        return None

    def cache_prompts(self, pairs: Sequence[Pair]) -> None:
        """If it matches pictures with prompts, encode these pairs' now. Those that are costly stay in the cache."""

    def objectives(self) -> dict[str, list[nn.Parameter]]:
        """The objectives to minimise on each batch, in order, with the weights that each one updates."""
        weights = [weight for weight in self.parameters() if weight.requires_grad and weight.numel()]
        return {"loss": weights} if weights else {}

    def prepare(self, train: Split) -> None:
        """Fit whatever must be fitted before the first step. A loaded model is not prepared again."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss named `batch.objective`, and any others to plot. Each is a mean over the batch."""

    @abstractmethod
    def embed(self, inputs: Tensor) -> Tensor:
        """All that `score` needs to know of each picture: [batch, width], or with further axes."""

    @abstractmethod
    def embed_pairs(self, pairs: Sequence[Pair]) -> Embedded:
        """All that `score` needs to know of the candidates, worked out once."""

    @abstractmethod
    def score(self, features: Tensor, candidates: Embedded) -> Tensor:
        """The log of the model's probability for each candidate: float32 [batch, pairs]."""

    @abstractmethod
    def name_features(self) -> Primitives:
        """A vector for each state and object. Feasibility assumes that similar names form similar pairs."""

    def with_names(self, states: Sequence[str], objects: Sequence[str]) -> Self:
        """A copy of the model with these states and objects appended to its vocabulary."""
        raise InputError(
            f"the model {self.settings.model.name} knows only the names that it was trained on, "
            f"and not {', '.join(map(repr, [*states, *objects][:10]))}"
        )

    def pooled(self, features: Tensor) -> Tensor:
        """For a report's map: one vector for each picture, from what `embed` gave."""
        return features.flatten(1)

    def expert_load(self) -> Primitives | None:
        """For a report: the share of state and of object tokens that each routed expert gets, [blocks, experts]."""
        return None

    def members(self) -> "list[Member]":
        """For a report: the models whose scores this one combines, if it is such a model."""
        return []


def embed_inputs(model: Model[Any], inputs: Tensor) -> Tensor:
    """`embed`, in the precision of evaluation and prediction."""
    has_tower = model.embeds_under_autocast and not model.extractor
    return model.frozen_pass("pictures", partial(model.embed, inputs)) if has_tower else model.embed(inputs)


def embed_pairs(model: Model[Embedded], pairs: Sequence[Pair]) -> Embedded:
    """`embed_pairs`, likewise."""
    if not model.embeds_under_autocast:
        return model.embed_pairs(pairs)
    return model.frozen_pass(
        "prompts", partial(model.embed_pairs, pairs), partial(model.embed_pairs, pairs[:ROWS_AT_ONCE])
    )


class Member(NamedTuple):
    name: str
    states: float  # the standard deviation that it adds to the states' logits
    objects: float
    alone: Model[Any]


AnyModel = TypeVar("AnyModel", bound=Model[Any])


def with_more_names(model: AnyModel, states: Sequence[str], objects: Sequence[str]) -> AnyModel:
    """A copy with further names, whose weights have their initial, untrained values."""
    known = model.vocabulary
    vocabulary = Vocabulary((*known.states, *states), (*known.objects, *objects), known.seen)
    wider = type(model)(model.settings, vocabulary, model.device).to(model.device).eval()
    weights = wider.state_dict()
    for name, trained in model.state_dict().items():
        weights[name][tuple(map(slice, trained.shape))] = trained
    return wider


def tensors_to_save(model: Model[Any]) -> dict[str, Tensor]:
    """Its `state_dict`, and any `prompt_features`."""
    prompts = model.prompt_features
    return model.state_dict() | ({} if prompts is None else {PROMPT_FEATURES: prompts})


def restore_tensors(model: Model[Any], tensors: dict[str, Tensor]) -> None:
    """From what `tensors_to_save` gave. A model that was saved without its prompts' features encodes them anew."""
    model.load_state_dict({name: tensor for name, tensor in tensors.items() if name != PROMPT_FEATURES})
    if PROMPT_FEATURES in tensors:
        model.prompt_features = tensors[PROMPT_FEATURES].to(model.device)


def encoder_of(model: Model[Any], network: Extractor | None = None) -> Encoder:
    """For the model's own frozen network, unless another is given."""
    settings, network = model.settings, network or model.network_for_store()
    precision = settings.frozen_precision if network else "float32"
    identity = network_identity(network.info) if network else ()
    return Encoder(Encoding(model.resize, identity, precision, settings.backbone), network)


def build_model(settings: Settings, vocabulary: Vocabulary, device: torch.device) -> Model[Any]:
    """A new model in evaluation mode, whose starting weights depend on the seed alone."""
    keep_freed_memory()
    seed_everything(settings.seed)
    network = settings.model.network_class()
    if network.__abstractmethods__:
        raise InputError(
            f"the model {settings.model.name} must define {', '.join(sorted(network.__abstractmethods__))}"
        )
    model: Model[Any] = network.from_settings(settings, vocabulary, device)
    if not hasattr(model, "backbone_info"):
        raise InputError(f"the model {settings.model.name} must set `backbone_info` in its __init__")
    return model.to(device).eval()


def seed_everything(seed: int) -> None:
    """A model of one's own may draw from any of the three global generators."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def restored_randomness() -> Iterator[None]:
    """Restore the global random generators when the block ends."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
