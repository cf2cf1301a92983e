"""Filling the store: each picture is decoded once, and one pass of the frozen network gives all that it lacks."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from shutil import disk_usage
from statistics import fmean
from typing import Literal, NamedTuple, Self

import numpy as np
import PIL
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.devices import MPS, has_mps
from czsl_models.core.inputs import BackboneInfo, Extractor, as_tensor, pictures_in_a_pass
from czsl_models.core.precision import (
    autocast,
    exact_enough,
    frozen_dtype,
    has_dtype,
    is_finite,
    is_nearly_exact,
    training_dtype,
    without_tf32,
)
from czsl_models.data import store
from czsl_models.data.cache import limit, nearest_existing
from czsl_models.data.dataset import Origin, Pictures
from czsl_models.data.images import PictureError, Resize, decode_picture, read_bytes
from czsl_models.data.store import Rows, Shard, StoreTable
from czsl_models.io.parallel import prefetch

CHECKED_PICTURES = 4
SPARE_BYTES = 10**9  # of the disk, which rows that can be done without may not take

logger = logging.getLogger(__name__)


class Output(NamedTuple):
    """What the store can hold of a picture."""

    kind: Literal["pictures", "features", "token moments", "tokens"]
    depth: int | None = None  # for tokens, the number of blocks that they have passed
    mirrored: bool = False


PICTURES, FEATURES = Output("pictures"), Output("features")


def middle_blocks(depth: int, count: int) -> tuple[Output, ...]:
    """The token moments of so many evenly spaced blocks, in a network of this depth: 2, 4, 6, 8 and 10 of 12."""
    count = min(count, depth)
    depths = {math.ceil(depth * place / (count + 1)) for place in range(1, count + 1)}
    return tuple(Output("token moments", depth) for depth in sorted(depths))


@dataclass(frozen=True)
class PictureShard(Shard):
    """Its keys are the pictures' digests."""

    outputs: tuple[Output, ...]  # one for each table
    paths: tuple[Path, ...]
    origin: Origin | None


LoadedShard = tuple[PictureShard, np.ndarray]  # with uint8 [pictures, size, size, 3]
EncodedShard = tuple[PictureShard, list[np.ndarray]]


@dataclass(frozen=True)
class Encoding:
    """All that decides a picture's outputs. It holds no network, so a cluster's driver can tell what is lacking."""

    resize: Resize
    network: tuple[object, ...]  # from `network_identity`
    precision: Literal["auto", "float32"]
    backbone: str = field(compare=False)

    def table(self, output: Output) -> StoreTable:
        pixels = PIL.__version__, *astuple(self.resize)
        if output == PICTURES:
            return StoreTable.of("", output.kind, pixels)
        return StoreTable.of(self.backbone, output.kind, [pixels, self.network, self.precision, output])

    def lacking(self, wanted: Iterable[tuple[Pictures, Output]]) -> list[PictureShard]:
        keys, outputs, paths, origin = defaultdict[StoreTable, list[str]](list), {}, dict[str, Path](), None
        for split, output in wanted:
            keys[self.table(output)] += split.digests
            outputs[self.table(output)], origin = output, split.origin
            paths.update(zip(split.digests, split.paths, strict=True))
        return [
            PictureShard(
                shard.keys,
                shard.tables,
                tuple(outputs[table] for table in shard.tables),
                tuple(paths[key] for key in shard.keys),
                origin,
            )
            for shard in store.lacking(keys)
        ]


def network_identity(info: BackboneInfo) -> tuple[object, ...]:
    return info.fingerprint, info.architecture, tuple(info.mean), tuple(info.std)


class Encoder:
    """`load` and `run` are separate steps, so that one shard can be decoded while another is encoded."""

    def __init__(self, encoding: Encoding, extractor: Extractor | None = None) -> None:
        self.encoding, self._extractor = encoding, extractor

    def read(self, split: Pictures, *outputs: Output) -> Rows:
        """Each picture's outputs, end to end. What the store lacks is fetched from the split's origin, or computed."""
        tables = list(map(self.encoding.table, outputs))

        def fill() -> None:
            for table in tables:
                _fetch(table, split)
            self.fill(self.encoding.lacking([(split, output) for output in outputs]))

        return Rows.joined([table.read(split.digests, fill) for table in tables])

    def fill(self, shards: Sequence[PictureShard]) -> None:
        loaded = prefetch(map(self.load, store.still_lacking(shards)))
        store.keep((self.run(decoded) for decoded in loaded if not decoded[0].is_stored), shards, description(shards))

    def load(self, shard: PictureShard) -> LoadedShard:
        def pixels(digest: str, path: Path) -> np.ndarray:
            content = shard.origin(read_bytes, path) if shard.origin else read_bytes(path)
            if hashlib.sha256(content).hexdigest() != digest:
                raise PictureError(path, "it has changed since the data was checked. Start again to use the new one.")
            return np.asarray(self.encoding.resize.apply(decode_picture(path, content)))

        with ThreadPoolExecutor(torch.get_num_threads() + bool(shard.origin)) as threads:
            return shard, np.stack(list(threads.map(pixels, shard.keys, shard.paths)))

    def run(self, loaded: LoadedShard) -> EncodedShard:
        shard, pixels = loaded
        arrays = {PICTURES: pixels}
        for mirrored in (False, True):
            if outputs := [output for output in shard.outputs if output != PICTURES and output.mirrored == mirrored]:
                pictures = as_tensor(pixels)
                arrays |= self.encode(pictures.flip(-1) if mirrored else pictures, outputs)
        return shard, [arrays[output] for output in shard.outputs]

    def encode(self, pictures: Tensor, outputs: Sequence[Output]) -> dict[Output, np.ndarray]:
        """The float32 outputs of uint8 pictures [batch, 3, size, size]."""
        return {output: values.cpu().numpy() for output, values in self.frozen_pass(outputs, pictures).items()}

    @cached_property
    def frozen_pass(self) -> "FrozenPass":
        assert self._extractor
        if self.encoding.precision == "float32":
            return FrozenPass(self._extractor, torch.float32)
        return FrozenPass.fastest(self._extractor, has_mps())


@dataclass(frozen=True)
class FrozenPass:
    """A frozen network with the device and the precision in which it runs, for the store and for prediction."""

    extractor: Extractor
    dtype: torch.dtype

    @classmethod
    def fastest(cls, extractor: Extractor, may_use_mps: bool) -> Self:
        """In half precision, if that is faster here and nearly exact."""
        device = extractor.device
        if may_use_mps:
            on_mps = cls._on_mps(extractor, torch.float16)
            if on_mps:
                return on_mps
        if device.type == "cpu" and not extractor.gains_from_half_precision:
            return cls(extractor, torch.float32)
        dtype = exact_enough(lambda dtype: cls(extractor, dtype)._sample(), training_dtype("auto", device), device)
        return cls(extractor, dtype)

    @classmethod
    def nearest(cls, extractor: Extractor, dtype: torch.dtype, may_use_mps: bool) -> Self:
        """In this precision where the machine has it, and otherwise in float32."""
        on_mps = cls._on_mps(extractor, dtype) if may_use_mps else None
        return on_mps or cls(extractor, dtype if has_dtype(extractor.device, dtype) else torch.float32)

    @torch.no_grad()
    @without_tf32()
    def __call__(self, outputs: Sequence[Output], pictures: Tensor) -> dict[Output, Tensor]:
        """The float32 outputs of any number of uint8 pictures [batch, 3, size, size], on the pictures' device."""
        passes = []
        for part in pictures.split(pictures_in_a_pass(pictures, self.extractor.device)):
            values = _one_pass(self.extractor, outputs, part, self.dtype)
            if self.dtype == torch.float16 and not is_finite(tuple(values.values())):
                values = _one_pass(self.extractor, outputs, part, torch.float32)
            passes.append(values)
        return {output: torch.cat([values[output] for values in passes]).to(pictures.device) for output in outputs}

    def joined(self, outputs: Sequence[Output], pictures: Tensor) -> Tensor:
        """The same end to end, as `Encoder.read` gives them."""
        return _join(outputs, self(outputs, pictures))

    @classmethod
    def _on_mps(cls, extractor: Extractor, dtype: torch.dtype) -> Self | None:
        """A copy on a Mac's GPU, if its features are nearly the CPU's. The model stays there, as it needs float64."""
        if extractor.device.type != "cpu" or not (extractor.copy_to and extractor.gains_from_half_precision):
            return None
        try:
            copied = cls(extractor.copy_to(MPS), dtype)
            if is_nearly_exact(copied._sample(), cls(extractor, torch.float32)._sample()):
                return copied
            reason = "its features differ from the CPU's"
        except (RuntimeError, TypeError) as error:  # MPS lacks some operations and precisions, and may lack memory
            reason = str(error).partition("\n")[0][:200]
        logger.warning(f"the Mac's GPU is not used: {reason}")
        return None

    @torch.no_grad()
    @without_tf32()
    def _sample(self) -> Tensor:
        """The features of fixed pictures, so that every worker and every run decides alike."""
        noise = torch.rand(CHECKED_PICTURES, 3, 8, 8, generator=torch.Generator().manual_seed(0))
        pictures = (255 * F.interpolate(noise, self.extractor.info.size, mode="bilinear")).byte()
        return _one_pass(self.extractor, [FEATURES], pictures, self.dtype)[FEATURES].cpu()


def _fetch(table: StoreTable, split: Pictures) -> None:
    """Copy the rows that this machine lacks, and that the split's origin has."""
    if origin := split.origin:
        absent = {key for shard in origin(store.lacking, {table: split.digests}) for key in shard.keys}
        there = [key for key in split.digests if key not in absent]
        for shard in store.still_lacking(store.lacking({table: there})):
            keys, rows = origin(table.stored, shard.keys)
            if keys:
                table.write(keys, rows)


def description(shards: Sequence[PictureShard]) -> str:
    return "Encoding pictures" if needs_a_network(shards) else "Decoding pictures"


def needs_a_network(shards: Sequence[PictureShard]) -> bool:
    return any(shard.outputs != (PICTURES,) for shard in shards)


def has_room(tables: Sequence[StoreTable], keys: Sequence[str], size: int, gigabytes: float) -> bool:
    """Whether to store rows that can be done without. They take `size` bytes, and `keys` are a sample of theirs."""
    if size > 1e9 * gigabytes or size > limit():
        advice = "Raise CZSL_CACHE_GB" if size > limit() else "Raise --train.token-cache"
    elif size <= (free := max(disk_usage(nearest_existing(tables[0].folder)).free - SPARE_BYTES, 0)):
        return True
    elif size * fmean(1 - len(table.find(keys)) / len(set(keys)) for table in tables) <= free:
        return True  # enough of them are stored already
    else:
        advice = "Free some disk"
    if gigabytes:
        _warn_once(f"{size / 1e9:.2g} GB of tokens do not fit in the cache, so each step computes its own. {advice}.")
    return False


_warn_once = cache(logger.warning)  # and not in every epoch


def compute_joined(extractor: Extractor, outputs: Sequence[Output], pictures: Tensor) -> Tensor:
    """What `Encoder.read` gives, computed from uint8 pictures. A CPU uses float32, even under autocast."""
    return _join(outputs, _one_pass(extractor, outputs, pictures, frozen_dtype(pictures.device)))


def _join(outputs: Sequence[Output], values: dict[Output, Tensor]) -> Tensor:
    first, *others = (values[output] for output in outputs)
    return torch.cat([first, *(other.unflatten(1, (-1, *first.shape[2:])) for other in others)], 1)


def _one_pass(
    extractor: Extractor, outputs: Sequence[Output], pictures: Tensor, dtype: torch.dtype
) -> dict[Output, Tensor]:
    """Run no more blocks than the outputs need."""
    computed, pictures = {}, pictures.to(extractor.device)
    with autocast(extractor.device, dtype):
        for depth, values in extractor.through_blocks(pictures):
            for output in (wanted for wanted in outputs if wanted.depth == depth):
                computed[output] = token_moments(values) if output.kind == "token moments" else values.float()
            if len(computed) == len(outputs):
                break
    return computed


def token_moments(tokens: Tensor) -> Tensor:
    """The mean of [batch, tokens, width], and beside it the standard deviation: [batch, 2 x width].

    Each token is normalised first, since a few are far longer than the rest.
    """
    normalised = F.layer_norm(tokens.float(), tokens.shape[-1:])
    mean = normalised.mean(1)
    return torch.cat([mean, (normalised - mean[:, None]).square().mean(1).sqrt()], 1)
