"""`czsl predict`: labelling any number of pictures in shards, in this process or on Ray."""

import logging
import pickle
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import czsl_models
from czsl_models.data import store
from czsl_models.data.dataset import World
from czsl_models.data.findings import Findings, printable
from czsl_models.data.images import DIM
from czsl_models.data.readers.name_lists import PairColumns, read_pairs
from czsl_models.data.readers.picture_list import Listed, list_pictures
from czsl_models.data.tables.columns import PictureColumns
from czsl_models.errors import InputError
from czsl_models.inference.answers import AnswerTable
from czsl_models.io.checksums import digest
from czsl_models.io.parallel import prefetch
from czsl_models.io.progress import progress
from czsl_models.io.remote import Remote
from czsl_models.saved.files import MODEL_FILES, read_description
from czsl_models.version import VERSION
from czsl_platform.cluster.environment import check_ray_runs_here
from czsl_platform.runs.config import ClusterConfig

if TYPE_CHECKING:
    from czsl_models.inference.labelling import LabelledShard, ListedShard

logger = logging.getLogger(__name__)


class PictureList:
    """The pictures to label. Its shards are held compressed, so that a long list takes little memory."""

    def __init__(self, arguments: Iterable[str], columns: PictureColumns) -> None:
        findings = Findings()
        pictures = chain.from_iterable(list_pictures(argument, columns, findings) for argument in arguments)
        self._packed, self.count, self.has_ids = list[bytes](), 0, False
        while shard := list(islice(pictures, store.SHARD_ROWS)):
            self._packed.append(zlib.compress(pickle.dumps(shard), level=1))
            self.count += len(shard)
            self.has_ids |= any(picture.id is not None for picture in shard)
        self.notes = findings.warnings  # to be shown after the labelling, where they are not overlooked
        if not self.count:
            raise InputError("name some pictures, or folders, archives or tables of pictures, after the model")

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, number: int) -> list[Listed]:
        shard: list[Listed] = pickle.loads(zlib.decompress(self._packed[number]))
        return shard


class PredictionJob:
    """A model with its candidates, and the place where it runs."""

    def __init__(
        self,
        model: Path,
        top: int,
        among: World | Path | None,
        columns: PairColumns,
        precision: float | None,
        backbone: str | None,
        device: str | None,
        cluster: ClusterConfig | None,
    ) -> None:
        """`among` is a world, a table of candidates with these `columns`, or None for the model's default world."""
        from czsl_models.inference.labelling import Question

        self._model, self._cluster = model.expanduser(), cluster
        self._predictor = czsl_models.load(model, device="cpu" if cluster else device, backbone=backbone)
        names = self._predictor.states, self._predictor.objects
        self._question = Question(
            top, read_pairs(among, columns, *names) if isinstance(among, Path) else among, precision
        )
        self._predictor.answer_pixels([], *self._question)  # which refuses wrong candidates, or a wrong precision
        self.table = AnswerTable(self._predictor.columns, top)

    def digest_of(self, shard: Sequence[Listed]) -> str:
        """Of all that decides a shard's labels, as far as that can be told without reading its pictures."""
        pictures = [(picture.name, picture.id, picture.version or _version(picture.source)) for picture in shard]
        return digest(ascii([self._identity, pictures]).encode())

    def label(self, pictures: PictureList, numbers: Sequence[int]) -> Iterator["LabelledShard"]:
        """Label these shards. On Ray they come in any order."""
        from czsl_models.inference.labelling import Labeller, ListedShard

        shards, notes = (ListedShard(number, pictures[number]) for number in numbers), pictures.notes
        labeller = Labeller(self._predictor, self._question)
        results = (
            self._on_ray(shards)
            if self._cluster
            else (labeller.run(loaded) for loaded in prefetch(map(labeller.load, shards)))
        )
        total = min(len(numbers) * store.SHARD_ROWS, pictures.count)
        with closing(results), progress("Labelling pictures", total) as advance:
            for shard in results if numbers else ():
                for entry in shard.entries:
                    if entry.error:
                        logger.warning(printable(f"cannot read the picture {entry.path}: {entry.error}"))
                    if entry.is_dim:
                        notes.add(DIM, entry.path)
                yield shard
                advance(len(shard.entries))
        for paragraph in notes.paragraphs():
            logger.warning("%s", paragraph)
        self._predictor.warn_of_unreached(self._question.precision)

    @cached_property
    def _identity(self) -> str:
        return digest(ascii([VERSION, read_description(self._model), self._question]).encode())

    def _on_ray(self, shards: Iterable["ListedShard"]) -> Generator["LabelledShard"]:
        check_ray_runs_here()
        from czsl_platform.execution.on_ray.labelling import label_on_ray  # a run in this process must work without Ray

        assert self._cluster
        files = {name: (self._model / name).read_bytes() for name in MODEL_FILES}
        return label_on_ray(files, self._predictor.settings, self._question, shards, self._cluster)


def _version(source: Path | Remote | None) -> object:
    if isinstance(source, Path):
        with suppress(OSError, ValueError):
            status = source.stat()
            return str(source), status.st_size, status.st_ctime_ns  # which a change of its rights moves too
    return source.uri if isinstance(source, Remote) else None
