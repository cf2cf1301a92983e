"""All that is needed to go on after an epoch, in one safetensors file. The last two are kept.

The schedule and all randomness are functions of the seed, the epoch and the step, so the epoch's number restores them.
"""

import json
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from czsl_models import upgrade
from czsl_models.core.results import Epoch
from czsl_models.errors import DamagedFileError, InputError
from czsl_models.io.files import write_bytes
from czsl_models.training import CHECKPOINTS

FORMAT_VERSION = 2
SLOTS = ("even.safetensors", "odd.safetensors")  # by the epoch's number, so that each replaces the last but one
PARTS = ("weights", "optimizers")
LENGTH_BYTES = 8  # a safetensors file begins with the length of its JSON header


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    optimizers: dict[str, Tensor]
    history: list[Epoch]  # as `best_and_latest` gives it

    @property
    def epochs(self) -> int:
        """How many epochs have been trained."""
        return self.history[-1].number


def best_and_latest(epochs: Sequence[Epoch]) -> list[Epoch]:
    """The epoch with the highest score, the first on a tie; and then the last, if that is another."""
    best = max(epochs, key=lambda epoch: epoch.score)
    return [best] if best is epochs[-1] else [best, epochs[-1]]


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    tensors = {
        f"{part}/{name}": tensor.cpu().contiguous()
        for part in PARTS
        for name, tensor in getattr(checkpoint, part).items()
    }
    history = json.dumps([epoch.model_dump() for epoch in checkpoint.history])
    metadata = {"format_version": str(FORMAT_VERSION), "history": history, "crc32": _checksum(tensors, history)}
    metadata["layout_crc32"] = _layout_checksum(tensors)
    write_bytes(folder / CHECKPOINTS / SLOTS[checkpoint.epochs % 2], save(tensors, metadata))


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The latest checkpoint in the folder that is not damaged, or None."""
    intact = []
    for path in filter(Path.exists, (folder / CHECKPOINTS / name for name in SLOTS)):
        try:
            intact.append(read_checkpoint(path))
        except DamagedFileError as error:
            logging.getLogger(__name__).warning(f"{error} It is passed over.")
    return max(intact, key=lambda checkpoint: checkpoint.epochs, default=None)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        return _read(path)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(f"the checkpoint {path.name} is damaged ({path}: {error}).") from None


def _read(path: Path) -> Checkpoint:
    content = path.read_bytes()
    tensors = load(content)
    header_length = int.from_bytes(content[:LENGTH_BYTES], "little")
    header = content[LENGTH_BYTES : LENGTH_BYTES + header_length]
    metadata = json.loads(header)["__metadata__"]
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise InputError(f"the checkpoint {path} has a newer format than this czsl reads. Upgrade czsl.")
    layout = _layout_checksum(tensors)
    if _checksum(tensors, metadata["history"]) != metadata["crc32"] or metadata.get("layout_crc32", layout) != layout:
        raise ValueError("its checksum is wrong")
    parts: dict[str, dict[str, Tensor]] = {part: {} for part in PARTS}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts[part][name] = tensor
    history = [Epoch.model_validate(upgrade.epoch(epoch)) for epoch in json.loads(metadata["history"])]
    return Checkpoint(**parts, history=best_and_latest(history))


def _checksum(tensors: dict[str, Tensor], history: str) -> str:
    checksum = zlib.crc32(history.encode())
    for _, tensor in sorted(tensors.items()):
        if tensor.numel():
            checksum = zlib.crc32(tensor.view(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def _layout_checksum(tensors: dict[str, Tensor]) -> str:
    layout = [(name, str(tensor.dtype), tensor.shape) for name, tensor in sorted(tensors.items())]
    return str(zlib.crc32(json.dumps(layout).encode()))
