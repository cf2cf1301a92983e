"""Bringing decoded pictures from the driver's cache to another node's, so that no worker needs the files."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from czsl_models.data.cache import decoded_pictures
from czsl_models.data.dataset import Split
from czsl_models.data.images import Resize
from czsl_platform.cluster.nodes import on_this_node, task_on

BYTES_AT_ONCE = 1 << 26


@dataclass(frozen=True)
class PictureTransfer:
    split: Split
    files: dict[Resize, str]  # in the driver's cache
    node: NodeAffinitySchedulingStrategy

    @classmethod
    def decode(cls, split: Split, resizes: set[Resize]) -> Self:
        """Decode the pictures into the driver's cache."""
        return cls(split, {resize: _decode(split, resize) for resize in resizes}, on_this_node())

    def fetch(self, resize: Resize) -> None:
        """Copy the pictures to this node's cache. Its lock ensures that only the first process here does so."""
        if resize not in self.files:  # a search has drawn a size from within a range
            self.files[resize] = ray.get(task_on(self.node, _decode).remote(self.split, resize))
        decoded_pictures(self.split, resize, partial(self._copy, self.files[resize]))

    def _copy(self, file: str, array: np.ndarray) -> None:
        read, flat = task_on(self.node, _read), array.reshape(-1)
        for start in range(0, len(flat), BYTES_AT_ONCE):
            part = flat[start : start + BYTES_AT_ONCE]
            part[:] = ray.get(read.remote(file, start, len(part)))


def _decode(split: Split, resize: Resize) -> str:
    return str(decoded_pictures(split, resize).filename)


def _read(file: str, start: int, count: int) -> np.ndarray:
    return np.fromfile(file, np.uint8, count, offset=start)
