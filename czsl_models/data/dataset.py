"""A checked data set: what every source becomes, and all that the models see."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal

Kind = Literal["own", "benchmark", "synthetic"]
Pair = tuple[int, int]  # (state, object), as positions in a vocabulary
SplitName = Literal["train", "val", "test"]
World = Literal["closed", "open", "feasible"]  # the last is the open world, less the pairs that a model filters out
Origin = Callable[..., Any]  # calls a function, with its arguments, on the machine that has the pictures

SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
WORLDS: tuple[World, ...] = ("closed", "open", "feasible")
USUAL_HEADERS = ("state", "object")
UNLABELLED = -1  # in a pair, for the side whose cell is empty
WITH_COPIES = " and near copies"  # ends the name of a group that near copies have formed or widened


@dataclass(frozen=True)
class Vocabulary:
    """The names that a model knows, and the pairs that it trains on.

    Args:
        states: Their names as the data has them, sorted.
        objects: Likewise.
        seen: The pairs of the train split, sorted. Each is the position of a state and that of an object.
    """

    states: tuple[str, ...]
    objects: tuple[str, ...]
    seen: tuple[Pair, ...]

    def grid(self) -> list[Pair]:
        """Every state with every object, state by state."""
        return list(product(range(len(self.states)), range(len(self.objects))))


@dataclass(frozen=True)
class Pictures:
    """Checked pictures, without their labels."""

    paths: tuple[Path, ...]  # absolute
    digests: tuple[str, ...]  # SHA-256 of each picture's bytes
    _: KW_ONLY
    groups: tuple[str, ...] = ()  # each picture's group, if the source has groups
    originals: tuple[str, ...] = field(default=(), compare=False)  # for a near copy, the digest that stands for its set
    total: int = field(default=0, compare=False)  # pictures of the whole data set, if it is known
    origin: Origin | None = field(default=None, compare=False)  # only where the files are on another machine

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Sequence[int]) -> "Pictures":
        def taken(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(values[row] for row in rows) if values else ()

        return Pictures(
            taken(self.paths),
            taken(self.digests),
            groups=taken(self.groups),
            originals=taken(self.originals),
            total=self.total,
            origin=self.origin,
        )

    def labelled(self, labels: Sequence[Pair]) -> "Split":
        """These pictures as a model trains on them. Either side of a label may be `UNLABELLED`."""
        shared = {field.name: getattr(self, field.name) for field in fields(Pictures)}
        return Split(**shared, labels=tuple(labels), pairs=pairs_of(labels))


@dataclass(frozen=True)
class Split(Pictures):
    """Pictures that each have a pair, such as those of train."""

    labels: tuple[Pair, ...]  # of each picture
    pairs: tuple[Pair, ...]  # sorted; a benchmark may list a pair that has no picture

    def grouped_copies(self) -> list[list[str]]:
        """The sorted digests of each group that near copies have formed or widened."""
        members = defaultdict(list)
        for digest, group in zip(self.digests, self.groups, strict=False):
            if group.endswith(WITH_COPIES):
                members[group].append(digest)
        return sorted(map(sorted, members.values()))


@dataclass(frozen=True)
class Dataset:
    """The data of an experiment: its names, and its pictures in train, val and test."""

    name: str
    vocabulary: Vocabulary
    splits: Mapping[SplitName, Split]
    synthetic: bool = False
    benchmark: bool = False  # in a benchmark's layout, whose split is taken as published

    @property
    def kind(self) -> Kind:
        if self.synthetic:
            return "synthetic"
        return "benchmark" if self.benchmark else "own"

    @property
    def title(self) -> str:
        """The name to display, which marks synthetic data as such."""
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    @cached_property
    def photographed(self) -> frozenset[Pair]:
        """The pairs that have pictures, in any split."""
        return frozenset(pair for split in self.splits.values() for pair in split.labels)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pictures' bytes, labels and splits, wherever the files lie and in whatever order.

        Data that is not split yet is hashed with its groups of near copies, since they decide its folds.
        """
        splits = {
            name: [split.pairs, sorted(zip(split.digests, split.labels, strict=True))]
            for name, split in self.splits.items()
        }
        content: list[object] = [self.vocabulary.states, self.vocabulary.objects, splits]
        if not (self.splits.get("val") or self.splits.get("test")):
            content += self.splits["train"].grouped_copies()
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def pairs_of(labels: Iterable[Pair]) -> tuple[Pair, ...]:
    """The sorted pairs that these labels show."""
    return tuple(sorted(label for label in set(labels) if UNLABELLED not in label))


def candidates(vocabulary: Vocabulary, pairs: Iterable[Pair], world: World) -> list[Pair]:
    """The candidates for the pictures of a split that has these `pairs`."""
    return list(dict.fromkeys([*vocabulary.seen, *pairs])) if world == "closed" else vocabulary.grid()


def prompt_text(name: str) -> str:
    """A raw name as it stands in a prompt: `Boots.Mid-Calf` is `boots mid-calf`."""
    return " ".join(name.lower().replace(".", " ").replace("_", " ").split()) or name
