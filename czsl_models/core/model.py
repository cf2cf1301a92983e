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
from czsl_models.core.precision import autocast, exact_enough, training_dtype, without_overflow, without_tf32
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Pictures, Split, Vocabulary
from czsl_models.data.images import Resize
from czsl_models.errors import InputError

Embedded = TypeVar("Embedded")
Computed = TypeVar("Computed")

PROMPT_FEATURES = "prompts/features"  # their name among a saved model's tensors


@dataclass(frozen=True)
class Batch:
    """The training pictures of one forward pass, on the model's device.

    Args:
        inputs: For a model with an `extractor`, its features [batch, width]. Otherwise uint8 pictures
            [batch, 3, size, size], or the cached tokens of the model's `lower_blocks`. Any `moments` follow the
            features or the tokens.
        states: Each picture's state, as a position in the vocabulary, [batch].
        objects: Its object, likewise.
        pairs: Its pair, as a position among the vocabulary's seen pairs, [batch].
        samples: Its position in the train split, [batch].
        epoch: Counted from 1.
        objective: The name of the loss that is being minimised; see `Model.objectives`.
    """

    inputs: Tensor
    states: Tensor
    objects: Tensor
    pairs: Tensor
    samples: np.ndarray
    epoch: int
    objective: str = "loss"


@dataclass(frozen=True)
class Primitives:
    """One value for the states, and one for the objects.

    Args:
        states: A tensor about the states, such as a vector for each, [states, width].
        objects: The same about the objects.
    """

    states: Tensor
    objects: Tensor


class Model(nn.Module, ABC, Generic[Embedded]):
    """The base of every model. A subclass defines `forward`, `embed`, `embed_pairs`, `score` and `name_features`.

    Its `state_dict` holds what training changes and what `prepare` fits, and never the backbone.

    Args:
        settings: The trial's settings. The model's own are in `settings.model`.
        vocabulary: The states, the objects and the seen pairs.
        device: Where the model will run. czsl moves its weights there once it is constructed.

    Attributes:
        backbone_info: Describes the frozen network. The constructor must set it, as to `extractor.info`.
        extractor: A frozen image network from `load_extractor`. With one, the model reads its cached features, and
            nothing is augmented. Without one, it reads uint8 pictures [batch, 3, size, size].
        pictures_at_once: The most pictures that `score` is given in one call.
        embeds_under_autocast: Allows half precision in evaluation. `embed` and `embed_pairs` must still return float32.
    """

    backbone_info: BackboneInfo
    extractor: Extractor | None = None
    lower_blocks: LowerBlocks | None = None  # if set, the model reads their cached output when there is one
    moments: tuple[Output, ...] = ()  # of middle blocks, which are appended to those features or that output
    pictures_at_once: int = 512
    embeds_under_autocast: bool = False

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
        info = self.backbone_info
        pictures = self.settings.pictures
        return Resize(info.size, pictures.crop, info.resample if pictures.resample == "auto" else pictures.resample)

    def network_for_store(self) -> Extractor | None:
        """The image network whose outputs are stored."""
        return self.extractor

    def stored_outputs(self, split: Split, training: bool = False) -> list[Output]:
        """What it reads of each picture from the store: first its input, and then anything else."""
        if self.extractor:
            return [FEATURES, *self.moments]
        tokens = self._cached_tokens(split, training)
        if tokens:
            return [output for first in tokens for output in self._with_moments(first)]
        return [PICTURES, *self.moments] if training else [PICTURES]

    def _cached_tokens(self, split: Split, training: bool) -> list[Output]:
        """The outputs of its `lower_blocks`. There are none if the views are too varied, or too large, to store."""
        config = self.settings.pictures
        lower = self.lower_blocks
        if not lower or (training and (config.rotation or config.perspective)):
            return []
        views = [Output("tokens", lower.depth)]
        if config.flip:
            views.append(Output("tokens", lower.depth, mirrored=True))
        float32_bytes = 4 * math.prod(lower.shape) * len(views) * (split.total or len(split))
        wanted = views if training else views[:1]
        tables = list(map(encoder_of(self).encoding.table, wanted))
        return wanted if has_room(tables, split.digests, float32_bytes, self.settings.train.token_cache) else []

    def inputs(self, split: Split) -> Inputs:
        """The model's input for each picture, from the store. `np.asarray` reads any part of it."""
        rows = self.read(split, self.stored_outputs(split)[0])
        return np.asarray(rows) if self.extractor else rows

    def read(self, split: Pictures, output: Output) -> Inputs:
        """This output of each picture, with the model's `moments` appended unless it is the picture itself."""
        return encoder_of(self).read(split, *self._with_moments(output))

    def _with_moments(self, first: Output) -> list[Output]:
        if first == PICTURES:
            return [first]
        return [first, *(moment._replace(mirrored=first.mirrored) for moment in self.moments)]

    def frozen_pass(
        self, kind: str, compute: Callable[[], Computed], sample: Callable[[], Computed] | None = None
    ) -> Computed:
        """Do work that needs no gradient. A GPU uses half precision, if that was nearly exact the first time.

        Args:
            kind: A name for this kind of work. Each kind is checked once.
            compute: Does the work.
            sample: Does a small part of it for the check, if the whole is too large to do twice.
        """
        if self.device.type != "cuda":
            return compute()

        def in_precision(work: Callable[[], Computed], dtype: torch.dtype) -> Computed:
            torch.clear_autocast_cache()  # within a caller's autocast, it has weights in the last precision tried
            with without_tf32(), autocast(self.device, dtype):
                return work()

        if kind not in self._frozen_dtypes:
            asked = self.settings.frozen_precision
            first = training_dtype(self.settings.train.precision if asked == "auto" else asked, self.device)
            self._frozen_dtypes[kind] = exact_enough(partial(in_precision, sample or compute), first, self.device)
        dtype = self._frozen_dtypes[kind]
        if self.training:  # a check for overflow would make each step wait for the GPU
            result = in_precision(compute, dtype)
        else:
            result = without_overflow(partial(in_precision, compute), dtype)
        torch.clear_autocast_cache()
        return result

    def frozen_in_step(self, compute: Callable[[], Tensor]) -> Tensor:
        """Run the blocks beneath the adapters. Outside training, the caller has already chosen the precision."""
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
        """The features of any fixed prompts. They are saved, so that a prediction loads no text tower."""
        return None

    def cache_prompts(self, pairs: Sequence[Pair]) -> None:
        """Encode any prompts of these pairs now, so that those that are costly are in the cache for later."""

    def objectives(self) -> dict[str, list[nn.Parameter]]:
        """The objectives to minimise on each batch, in order, with the weights that each one updates."""
        weights = [weight for weight in self.parameters() if weight.requires_grad and weight.numel()]
        return {"loss": weights} if weights else {}

    def prepare(self, train: Split) -> None:
        """Fit whatever must be fitted before the first step. A loaded model is not prepared again.

        Args:
            train: The training pictures and their `labels`. `self.inputs(train)` gives their inputs.
        """

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Compute a training step's losses.

        Args:
            batch: The pictures' inputs and labels.

        Returns:
            The loss that is minimised, under the name `batch.objective` (by default "loss"), and any others to plot.
            Each is a mean over the batch.
        """

    @abstractmethod
    def embed(self, inputs: Tensor) -> Tensor:
        """Compute all that `score` needs to know of each picture.

        A split's results are kept if they take at most 0.5 GB, and are otherwise computed for each pass.

        Args:
            inputs: As in `Batch.inputs`: features, or uint8 pictures.

        Returns:
            [batch, width], or a tensor with further axes.
        """

    @abstractmethod
    def embed_pairs(self, pairs: Sequence[Pair]) -> Embedded:
        """Compute all that `score` needs to know of the candidates. It is called once for many pictures.

        Args:
            pairs: Each is the position of a state and that of an object in the vocabulary. Some may be unseen.

        Returns:
            Any value. `score` gets it as its `candidates`.
        """

    @abstractmethod
    def score(self, features: Tensor, candidates: Embedded) -> Tensor:
        """Score pictures against candidates.

        If its memory grows with both the pictures and the candidates, it should take the candidates in chunks.

        Args:
            features: What `embed` gave for a batch of pictures.
            candidates: What `embed_pairs` gave.

        Returns:
            The log of the model's probability for each candidate: float32 [batch, pairs].
        """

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
    """`Model.embed_pairs`, in the precision of evaluation and prediction."""
    if not model.embeds_under_autocast:
        return model.embed_pairs(pairs)
    return model.frozen_pass(
        "prompts", partial(model.embed_pairs, pairs), partial(model.embed_pairs, pairs[:ROWS_AT_ONCE])
    )


class Member(NamedTuple):
    """One of the models that another combines."""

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
        of_known_names = tuple(slice(length) for length in trained.shape)
        weights[name][of_known_names] = trained
    return wider


def tensors_to_save(model: Model[Any]) -> dict[str, Tensor]:
    """Its `state_dict`, and any `prompt_features`."""
    prompts = model.prompt_features
    return model.state_dict() | ({} if prompts is None else {PROMPT_FEATURES: prompts})


def restore_tensors(model: Model[Any], tensors: dict[str, Tensor]) -> None:
    """Load what `tensors_to_save` gave. A model that was saved without its prompts' features encodes them anew."""
    model.load_state_dict({name: tensor for name, tensor in tensors.items() if name != PROMPT_FEATURES})
    if PROMPT_FEATURES in tensors:
        model.prompt_features = tensors[PROMPT_FEATURES].to(model.device)


def encoder_of(model: Model[Any], network: Extractor | None = None) -> Encoder:
    """The encoder that fills the store from the model's own frozen network, or from another that is given."""
    settings = model.settings
    network = network or model.network_for_store()
    if not network:
        return Encoder(Encoding(model.resize, (), "float32", settings.backbone))
    encoding = Encoding(model.resize, network_identity(network.info), settings.frozen_precision, settings.backbone)
    return Encoder(encoding, network)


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
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        torch.manual_seed(seed)
    else:  # `torch.manual_seed` records the whole call stack for each kind of GPU that has not started
        torch.default_generator.manual_seed(seed)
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
