"""Filling the store: each picture is decoded once, and one pass of the frozen network gives all that it lacks."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field
from functools import cache, cached_property, partial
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
    is_nearly_exact,
    training_dtype,
    without_overflow,
    without_tf32,
)
from czsl_models.data import store
from czsl_models.data.cache import limit, nearest_existing
from czsl_models.data.dataset import Origin, Pictures
from czsl_models.data.images import PictureError, Resize, decode_picture, read_bytes
from czsl_models.data.store import Rows, Shard, StoreTable
from czsl_models.io.checksums import digest
from czsl_models.io.parallel import prefetch

CHECKED_PICTURES = 4
SPARE_BYTES = 10**9  # of the disk, which optional rows must leave free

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
    """Some pictures, and the outputs that the store lacks of them. Its keys are the pictures' digests."""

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
        """The work that is needed for the store to have these outputs of these pictures."""
        digests_of_table: defaultdict[StoreTable, list[str]] = defaultdict(list)
        output_of_table: dict[StoreTable, Output] = {}
        path_of_digest: dict[str, Path] = {}
        origin = None
        for pictures, output in wanted:
            table = self.table(output)
            digests_of_table[table] += pictures.digests
            output_of_table[table] = output
            path_of_digest.update(zip(pictures.digests, pictures.paths, strict=True))
            origin = pictures.origin
        return [
            PictureShard(
                keys=shard.keys,
                tables=shard.tables,
                outputs=tuple(output_of_table[table] for table in shard.tables),
                paths=tuple(path_of_digest[key] for key in shard.keys),
                origin=origin,
            )
            for shard in store.lacking(digests_of_table)
        ]


def network_identity(info: BackboneInfo) -> tuple[object, ...]:
    return info.fingerprint, info.architecture, tuple(info.mean), tuple(info.std)


class Encoder:
    """Computes the outputs that the store lacks.

    `load` and `run` are separate steps, so that one shard can be decoded while another is encoded.
    """

    def __init__(self, encoding: Encoding, extractor: Extractor | None = None) -> None:
        self.encoding = encoding
        self._extractor = extractor

    def read(self, split: Pictures, *outputs: Output) -> Rows:
        """Each picture's outputs, end to end. What the store lacks is fetched from the split's origin, or computed."""
        tables = list(map(self.encoding.table, outputs))

        def fill() -> None:
            for table in tables:
                _fetch(table, split)
            self.fill(self.encoding.lacking([(split, output) for output in outputs]))

        return Rows.joined([table.read(split.digests, fill) for table in tables])

    def fill(self, shards: Sequence[PictureShard]) -> None:
        """Compute and store these shards, except any that another process has stored meanwhile."""
        loaded = prefetch(map(self.load, store.still_lacking(shards)))
        encoded = (self.run((shard, pixels)) for shard, pixels in loaded if not shard.is_stored)
        store.keep(encoded, shards, description(shards))

    def load(self, shard: PictureShard) -> LoadedShard:
        """Read, decode and resize a shard's pictures."""

        def pixels(expected_digest: str, path: Path) -> np.ndarray:
            content = shard.origin(read_bytes, path) if shard.origin else read_bytes(path)
            if digest(content) != expected_digest:
                raise PictureError(path, "it has changed since the data was checked. Start again to use the new one.")
            return np.asarray(self.encoding.resize.apply(decode_picture(path, content)))

        with ThreadPoolExecutor(torch.get_num_threads() + bool(shard.origin)) as threads:
            return shard, np.stack(list(threads.map(pixels, shard.keys, shard.paths)))

    def run(self, loaded: LoadedShard) -> EncodedShard:
        """Compute a shard's outputs. Those of the mirrored pictures take a second pass."""
        shard, pixels = loaded
        arrays = {PICTURES: pixels}
        for mirrored in (False, True):
            outputs = [output for output in shard.outputs if output != PICTURES and output.mirrored == mirrored]
            if outputs:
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
        parts = pictures.split(pictures_in_a_pass(pictures, self.extractor.device))
        passes = [without_overflow(partial(_one_pass, self.extractor, outputs, part), self.dtype) for part in parts]
        by_output = zip(outputs, zip(*passes, strict=True), strict=True)
        return {output: torch.cat(values).to(pictures.device) for output, values in by_output}

    def joined(self, outputs: Sequence[Output], pictures: Tensor) -> Tensor:
        """The same outputs end to end, as `Encoder.read` gives them."""
        values = self(outputs, pictures)
        return _join([values[output] for output in outputs])

    @classmethod
    def _on_mps(cls, extractor: Extractor, dtype: torch.dtype) -> Self | None:
        """A copy on a Mac's GPU, if its features are nearly the CPU's. The model needs float64, so it is not moved."""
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
        (features,) = _one_pass(self.extractor, [FEATURES], pictures, self.dtype)
        return features.cpu()


def _fetch(table: StoreTable, split: Pictures) -> None:
    """Copy the rows that this machine lacks, and that the split's origin has."""
    origin = split.origin
    if not origin:
        return
    lacking_at_origin = {key for shard in origin(store.lacking, {table: split.digests}) for key in shard.keys}
    at_origin = [key for key in split.digests if key not in lacking_at_origin]
    for shard in store.still_lacking(store.lacking({table: at_origin})):
        keys, rows = origin(table.stored, shard.keys)
        if keys:
            table.write(keys, rows)


def description(shards: Sequence[PictureShard]) -> str:
    return "Encoding pictures" if needs_a_network(shards) else "Decoding pictures"


def needs_a_network(shards: Sequence[PictureShard]) -> bool:
    return any(shard.outputs != (PICTURES,) for shard in shards)


def has_room(tables: Sequence[StoreTable], keys: Sequence[str], size: int, gigabytes: float) -> bool:
    """Whether to store optional rows, which could also be computed in each step. If not, it warns once.

    Args:
        tables: Where the rows would go.
        keys: A sample of the rows' keys, which tells how many are stored already.
        size: The bytes of all the rows.
        gigabytes: What --train.token-cache allows. With 0, there is no warning.
    """
    if size > limit():
        advice = "Raise CZSL_CACHE_GB"
    elif size > 1e9 * gigabytes:
        advice = "Raise --train.token-cache"
    elif not _fits_on_disk(tables, keys, size):
        advice = "Free some disk"
    else:
        return True
    if gigabytes:
        _warn_once(f"{size / 1e9:.2g} GB of tokens do not fit in the cache, so each step computes its own. {advice}.")
    return False


def _fits_on_disk(tables: Sequence[StoreTable], keys: Sequence[str], size: int) -> bool:
    free = max(disk_usage(nearest_existing(tables[0].folder)).free - SPARE_BYTES, 0)
    if size <= free:
        return True
    lacking_share = fmean(1 - len(table.find(keys)) / len(set(keys)) for table in tables)
    return size * lacking_share <= free


_warn_once = cache(logger.warning)  # and not in every epoch


def compute_joined(extractor: Extractor, outputs: Sequence[Output], pictures: Tensor) -> Tensor:
    """What `Encoder.read` gives, computed from uint8 pictures. A CPU uses float32, even under autocast."""
    return _join(_one_pass(extractor, outputs, pictures, frozen_dtype(pictures.device)))


def _join(values: Sequence[Tensor]) -> Tensor:
    """Append the others to the first. After tokens [batch, tokens, width], they become further rows of that width."""
    first, *others = values
    return torch.cat([first, *(other.unflatten(1, (-1, *first.shape[2:])) for other in others)], 1)


def _one_pass(
    extractor: Extractor, outputs: Sequence[Output], pictures: Tensor, dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """The values of each output, in order. No more blocks are run than the outputs need."""
    pictures = pictures.to(extractor.device)
    computed = {}
    with autocast(extractor.device, dtype):
        for depth, values in extractor.through_blocks(pictures):
            for output in outputs:
                if output.depth == depth:
                    computed[output] = token_moments(values) if output.kind == "token moments" else values.float()
            if len(computed) == len(outputs):
                break
    return tuple(computed[output] for output in outputs)


def token_moments(tokens: Tensor) -> Tensor:
    """The mean of [batch, tokens, width], and beside it the standard deviation: [batch, 2 x width].

    Each token is normalised first, since a few are far longer than the rest.
    """
    normalised = F.layer_norm(tokens.float(), tokens.shape[-1:])
    mean = normalised.mean(1)
    return torch.cat([mean, (normalised - mean[:, None]).square().mean(1).sqrt()], 1)
