"""All that is needed to go on after an epoch, in one safetensors file. The last two are kept.

The schedule and all randomness are functions of the seed, the epoch and the step, so the history's length holds them.
"""

import json
import logging
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from czsl_models.errors import InputError
from czsl_models.io.files import write_bytes
from czsl_models.training import CHECKPOINTS

FORMAT_VERSION = 1
SLOTS = ("even.safetensors", "odd.safetensors")  # by the epoch's number, so that each replaces the last but one
PARTS = ("weights", "optimizers")


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    optimizers: dict[str, Tensor]
    history: list[dict[str, Any]]  # each `Epoch` so far, as plain data


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    tensors = {
        f"{part}/{name}": tensor.cpu().contiguous()
        for part in PARTS
        for name, tensor in getattr(checkpoint, part).items()
    }
    history = json.dumps(checkpoint.history)
    metadata = {"format_version": str(FORMAT_VERSION), "history": history, "crc32": _checksum(tensors, history)}
    write_bytes(folder / CHECKPOINTS / SLOTS[len(checkpoint.history) % 2], save(tensors, metadata))


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The later of those that are whole."""
    whole = []
    for path in filter(Path.exists, (folder / CHECKPOINTS / name for name in SLOTS)):
        try:
            whole.append(_read(path))
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            logging.getLogger(__name__).warning(f"the checkpoint {path.name} is damaged, and is passed over ({error})")
    return max(whole, key=lambda checkpoint: len(checkpoint.history), default=None)


def _read(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(f"the checkpoint {path.name} has a newer format than this czsl reads. Upgrade czsl.")
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (it is no dict)
    if _checksum(tensors, metadata["history"]) != metadata["crc32"]:
        raise ValueError("its checksum is wrong")
    parts: dict[str, dict[str, Tensor]] = {part: {} for part in PARTS}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts[part][name] = tensor
    return Checkpoint(**parts, history=json.loads(metadata["history"]))


def _checksum(tensors: dict[str, Tensor], history: str) -> str:
    checksum = zlib.crc32(history.encode())
    for _, tensor in sorted(tensors.items()):
        if tensor.numel():
            checksum = zlib.crc32(tensor.view(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)
