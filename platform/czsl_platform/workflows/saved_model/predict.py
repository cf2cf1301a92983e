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
    from czsl_models.inference.labelling import Labelled, LabelledShard, ListedShard

logger = logging.getLogger(__name__)


class PictureList:
    """The pictures to label, in shards. These are held compressed, so that a long list takes little memory.

    Args:
        arguments: Pictures, and folders, archives or tables of pictures.
        columns: How to read such a table.
    """

    def __init__(self, arguments: Iterable[str], columns: PictureColumns) -> None:
        findings = Findings()
        pictures = chain.from_iterable(list_pictures(argument, columns, findings) for argument in arguments)
        self._packed: list[bytes] = []
        self.count = 0  # of pictures
        self.has_ids = False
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
    """A saved model, the question that it is asked, and the place where it runs.

    Args:
        model: The model's folder.
        top: How many answers to give for each picture.
        among: The candidates: a world, a table of pairs, or None for the model's default world.
        columns: How to read that table.
        precision: The share of the accepted answers that is to be right. With None, no answer is marked.
        backbone: Where the model's pretrained weights are, if they have moved.
        device: Where it runs in this process. None is a GPU if there is one.
        cluster: The Ray cluster to run on, in place of this process.
    """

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
        from czsl_models.inference.labelling import Question

        self._model = model.expanduser()
        self._cluster = cluster
        self._predictor = czsl_models.load(model, device="cpu" if cluster else device, backbone=backbone)
        states, objects = self._predictor.states, self._predictor.objects
        candidates = read_pairs(among, columns, states, objects) if isinstance(among, Path) else among
        self._question = Question(top, candidates, precision)
        self._predictor.answer_pixels([], *self._question)  # which refuses wrong candidates, or a wrong precision
        self.table = AnswerTable(self._predictor.columns, top)

    def digest_of(self, shard: Sequence[Listed]) -> str:
        """A digest of all that decides a shard's labels, as far as that can be told without reading its pictures."""
        pictures = [(picture.name, picture.id, picture.version or _version(picture.source)) for picture in shard]
        return digest(ascii([self._identity, pictures]).encode())

    def label_all(self, pictures: PictureList) -> list["Labelled"]:
        """Each picture's answer or error, in the order of the list."""
        shards = sorted(self.label(pictures, range(len(pictures))), key=lambda shard: shard.number)
        return [entry for shard in shards for entry in shard.entries]

    def label(self, pictures: PictureList, numbers: Sequence[int]) -> Iterator["LabelledShard"]:
        """Label the shards that have these numbers. On Ray they come in any order."""
        from czsl_models.inference.labelling import ListedShard

        shards = (ListedShard(number, pictures[number]) for number in numbers)
        results = self._on_ray(shards) if self._cluster else self._in_this_process(shards)
        total = min(len(numbers) * store.SHARD_ROWS, pictures.count)
        with closing(results), progress("Labelling pictures", total) as advance:
            for shard in results if numbers else ():  # with nothing to label, Ray is not started
                for entry in shard.entries:
                    if entry.error:
                        logger.warning(printable(f"cannot read the picture {entry.path}: {entry.error}"))
                    if entry.is_dim:
                        pictures.notes.add(DIM, entry.path)
                yield shard
                advance(len(shard.entries))
        for paragraph in pictures.notes.paragraphs():
            logger.warning("%s", paragraph)
        self._predictor.warn_of_unreached(self._question.precision)

    @cached_property
    def _identity(self) -> str:
        """A digest of czsl's version, the model and the question."""
        return digest(ascii([VERSION, read_description(self._model), self._question]).encode())

    def _in_this_process(self, shards: Iterable["ListedShard"]) -> Generator["LabelledShard"]:
        """The next shard's pictures are read while this one's are labelled."""
        from czsl_models.inference.labelling import Labeller

        labeller = Labeller(self._predictor, self._question)
        for loaded in prefetch(map(labeller.load, shards)):
            yield labeller.run(loaded)

    def _on_ray(self, shards: Iterable["ListedShard"]) -> Generator["LabelledShard"]:
        check_ray_runs_here()
        from czsl_platform.execution.on_ray.labelling import label_on_ray  # a run in this process must work without Ray

        assert self._cluster
        files = {name: (self._model / name).read_bytes() for name in MODEL_FILES}
        return label_on_ray(files, self._predictor.settings, self._question, shards, self._cluster)


def _version(source: Path | Remote | None) -> object:
    """A value that changes when the picture's file does."""
    if isinstance(source, Path):
        with suppress(OSError, ValueError):
            status = source.stat()
            return str(source), status.st_size, status.st_ctime_ns  # ctime also changes when a file is made readable
    return source.uri if isinstance(source, Remote) else None
