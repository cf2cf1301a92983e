"""A model's weights in the files of `transformers`. Each tensor takes memory only once it is read."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from czsl_models.backbones.identity import digest_of_tensors
from czsl_models.data.cache import FINGERPRINTS
from czsl_models.io.checksums import digest
from czsl_models.io.files import cache_root, write_bytes

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
REMEMBERED_BYTES = 50_000_000  # smaller files are hashed each time


class Weights:
    """The tensors by name, in float32."""

    def __init__(self, folder: Path, prefix: str) -> None:
        """`prefix` is removed from the tensors' names, which have it if the model was saved as a part of another."""
        first = next(filter(Path.is_file, map(folder.joinpath, WEIGHT_FILES)), None)
        if not first:
            raise OSError(f"its folder has no {WEIGHT_FILES[0]}")
        files = [folder / name for name in shard_names(first)] or [first]
        self._statuses = {file: file.stat() for file in files}  # from before anything is read
        self._mapped: dict[str, Tensor] = {}
        self._readers: dict[str, Callable[[], Tensor]] = {}
        for file, status in self._statuses.items():
            is_safetensors = file.suffix == ".safetensors"
            tensors = _map_all(file) if is_safetensors else torch.load(file, "cpu", weights_only=True)
            for name, tensor in tensors.items():
                self._mapped[name.removeprefix(prefix)] = tensor
                if is_safetensors:
                    self._readers[name.removeprefix(prefix)] = partial(_map_one, file, status, name)
        self.names = list(self._mapped)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._mapped:
            raise OSError(f"its file lacks {name}")
        return self._mapped[name].float()

    def parameter(self, name: str) -> nn.Parameter:
        return nn.Parameter(self[name], requires_grad=False)

    def read_once(self, name: str) -> Tensor:
        """A tensor in a memory map of its own, so that its memory is freed when the tensor is dropped."""
        return self._readers[name]().float() if name in self._readers else self[name]

    def fingerprint(self, names: Iterable[str]) -> str:
        """What `identity.fingerprint` gives for these tensors. The cache remembers it until a file changes."""
        names = sorted(names)
        statuses = self._statuses.values()
        if sum(status.st_size for status in statuses) < REMEMBERED_BYTES:
            return digest_of_tensors(map(self.read_once, names))
        versions = [(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
        paths = [str(file.resolve()) for file in self._statuses]
        note = cache_root() / FINGERPRINTS / digest(json.dumps([paths, versions, names]).encode())
        with suppress(OSError, ValueError):
            fingerprint, check = note.read_text().split()
            if check == digest(fingerprint.encode()):
                return fingerprint
        fingerprint = digest_of_tensors(map(self.read_once, names))
        with suppress(OSError):  # a served model may have no disk to write to
            write_bytes(note, f"{fingerprint} {digest(fingerprint.encode())}".encode())
        return fingerprint


def shard_names(file: Path) -> list[str]:
    """The files that one of the `WEIGHT_FILES` lists, if it is an index."""
    return sorted(set(json.loads(file.read_bytes())["weight_map"].values())) if file.suffix == ".json" else []


def _map_all(file: Path) -> dict[str, Tensor]:
    with safe_open(file, "pt") as opened:
        return {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 (it is no dict)


def _map_one(file: Path, first_status: os.stat_result, name: str) -> Tensor:
    """A text tower may be read long after its image tower, and must not come from another file."""
    status = file.stat()
    if (status.st_size, status.st_mtime_ns) != (first_status.st_size, first_status.st_mtime_ns):
        raise OSError(f"{file.name} has changed since the backbone was loaded, so start again")
    with safe_open(file, "pt") as opened:
        tensor: Tensor = opened.get_tensor(name)
        return tensor
