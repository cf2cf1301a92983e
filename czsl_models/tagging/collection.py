"""Pictures whose features are in the store, with any labels that they have, to search and to pick from."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl_models.core.encoding import FEATURES
from czsl_models.core.inputs import as_tensor
from czsl_models.core.model import Model, encoder_of
from czsl_models.core.model_config import model_config_class
from czsl_models.core.settings import Settings
from czsl_models.data.config import CollectionConfig
from czsl_models.data.dataset import Pictures, Vocabulary
from czsl_models.data.findings import Findings, printable
from czsl_models.data.images import PictureError, read_bytes
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.listing import Names, PictureRow
from czsl_models.data.picture_checks import check_files, check_picture
from czsl_models.data.splits.components import group_near_copies
from czsl_models.data.splits.near_copies import mark_near_copies
from czsl_models.data.unlabelled import list_paths, read_collection
from czsl_models.errors import InputError
from czsl_models.io.checksums import digest
from czsl_models.io.parallel import parallel_map
from czsl_models.prompts.fixed import unit_text_features
from czsl_models.saved.tagger import frozen_outputs
from czsl_models.tagging.picture_size import build_as_in_a_fit
from czsl_models.tagging.training import ONLY_OBJECT, ONLY_STATE, text_towers

NAMES_MODEL = "stack"  # the one that can start from names
UNREADABLE = "these pictures cannot be read, and are left out"
NO_NAMES = Vocabulary((ONLY_STATE,), (ONLY_OBJECT,), ())

logger = logging.getLogger(__name__)


class GivenLabel(NamedTuple):
    values: tuple[Names, ...]  # for each column
    drawn: str = ""  # `RANDOM` or `CHOSEN`. A label with no mark counts as drawn at random


class Match(NamedTuple):
    row: int
    path: Path
    score: float  # the cosine of the two features


@dataclass(frozen=True)
class Collection:
    """Pictures whose features are in the store. Each is known by its row in `pictures`."""

    pictures: Pictures
    model: Model[Any]  # untrained. It holds the backbone
    columns: tuple[ColumnInfo, ...] = ()
    labels: Mapping[int, GivenLabel] = field(default_factory=dict)  # those that the source has
    unreadable: Mapping[Path, str] = field(default_factory=dict)  # the reason for each. They have no row

    @classmethod
    def open(cls, config: CollectionConfig) -> Self:
        """Read a folder or a table with its labels, and encode the pictures that the store lacks.

        Raises:
            InputError: If the source or the names have faults, or no picture can be read. Warnings are logged.
        """
        findings = Findings()
        listing = read_collection(config, findings)
        findings.report(config.data)
        rows, unreadable = _readable_rows(listing.rows)
        _report_unreadable(unreadable, len(rows), config.data)
        rows = group_near_copies(mark_near_copies(rows))
        labels = {number: GivenLabel(row.labels, row.drawn) for number, row in enumerate(rows) if row.has_label}
        pictures = listing.pictures(rows)
        return cls(pictures, _build(config, pictures), listing.columns, labels, unreadable)._encoded()

    @classmethod
    def open_to_search(cls, config: CollectionConfig) -> Self:
        """As `open`, but no label is read, and a picture that the store has is not decoded."""
        findings = Findings()
        paths = list_paths(config, findings)
        findings.report(config.data)
        listed = _with_digests(paths)
        model = _build(config, listed)
        lacking = {key for shard in encoder_of(model).encoding.lacking([(listed, FEATURES)]) for key in shard.keys}
        new = [path for path, key in zip(paths, listed.digests, strict=True) if key in lacking]
        unreadable = {path: check.reason for path, check in zip(new, check_files(new), strict=True) if check.reason}
        pictures = listed.take([row for row, path in enumerate(paths) if path not in unreadable])
        _report_unreadable(unreadable, len(pictures), config.data)
        return cls(pictures, model, unreadable=unreadable)._encoded()

    @property
    def settings(self) -> Settings:
        return self.model.settings

    @cached_property
    def appearances(self) -> Tensor:
        """[pictures, width]: the backbone's last feature of each, as a unit vector."""
        return _unit_features(self.model, self.pictures)

    def search(self, text: str, count: int = 20) -> list[Match]:
        """The `count` pictures that suit a text best, the best first.

        Raises:
            InputError: If the text is empty, or the backbone cannot read texts.
        """
        towers = text_towers(self.model)
        if not towers:
            raise InputError(f"{self.settings.backbone} cannot match texts with pictures. Search with --like PICTURE.")
        if not text.strip():
            raise InputError("the text to search for is empty")
        with torch.no_grad():
            (query,) = unit_text_features(towers, [" ".join(text.lower().split())], self.settings.train)
        return self._nearest(query.cpu(), count)

    def search_like(self, picture: int | Path, count: int = 20) -> list[Match]:
        """The `count` pictures that look most like a row or any file, the nearest first. It may be among them.

        Raises:
            InputError: If the file cannot be read as a picture.
        """
        if not isinstance(picture, Path):
            return self._nearest(self.appearances[picture], count)
        try:
            check = check_picture(picture)
        except PictureError as error:
            raise InputError(printable(f"--like {picture}: {error.reason}")) from None
        (query,) = _unit_features(self.model, Pictures((picture.absolute(),), (check.digest,)))
        return self._nearest(query, count)

    def _nearest(self, query: Tensor, count: int) -> list[Match]:
        scores, rows = (self.appearances @ query).topk(min(count, len(self.pictures)))
        best = zip(rows.tolist(), scores.tolist(), strict=True)
        return [Match(row, self.pictures.paths[row], score) for row, score in best]

    def _encoded(self) -> Self:
        """Encode the pictures now. The same pass stores all that a later fit will read."""
        encoder_of(self.model).read(self.pictures, *frozen_outputs(self.model))
        _ = self.appearances
        return self


def _with_digests(paths: Sequence[Path]) -> Pictures:
    """The files are hashed, but not decoded. One that cannot be read gets a digest that no store has."""
    return Pictures(tuple(paths), tuple(parallel_map(_digest, list(map(str, paths)), "Reading pictures")))


def _digest(path: str) -> str:
    try:
        return digest(read_bytes(Path(path)))
    except PictureError:
        return digest(b"")


def _readable_rows(rows: Sequence[PictureRow]) -> tuple[list[PictureRow], dict[Path, str]]:
    """The rows whose pictures can be read, with their digests and thumbnails, and the reason for each other file."""
    checks = list(zip(rows, check_files([row.path for row in rows]), strict=True))
    readable = [
        row._replace(digest=check.digest, thumbnail=check.thumbnail) for row, check in checks if not check.reason
    ]
    return readable, {row.path: check.reason for row, check in checks if check.reason}


def _report_unreadable(unreadable: Mapping[Path, str], readable: int, source: str) -> None:
    """Warn of the unreadable pictures, or raise an error if there are no others."""
    findings = Findings()
    notes = findings.warnings if readable else findings.faults
    heading = UNREADABLE if readable else "no picture can be read"
    for path, reason in unreadable.items():
        notes.add(heading, f"{path}: {reason}")
    if not (readable or unreadable):
        notes.add(heading, "it lists none")
    findings.report(source)


def _build(config: CollectionConfig, pictures: Pictures) -> Model[Any]:
    model = model_config_class(NAMES_MODEL)()
    settings = Settings(model=model, backbone=config.backbone or model.default_backbone(demo=config.data == "demo"))
    settings = settings.replace({"model.from_names": True, "pictures.size": config.size})
    return build_as_in_a_fit(settings, pictures, NO_NAMES)


def _unit_features(model: Model[Any], pictures: Pictures) -> Tensor:
    features = as_tensor(np.asarray(encoder_of(model).read(pictures, FEATURES))).float()
    return F.normalize(features, out=features)
