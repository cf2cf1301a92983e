"""What the page shows: batches of pictures, and a model that is fitted again in the background as labels come."""

import logging
import math
import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Any

from czsl_models.data.config import CollectionConfig
from czsl_models.data.files.archive import archive_of
from czsl_models.data.findings import first_few, printable
from czsl_models.data.label_table import CHOSEN, RANDOM, ColumnInfo, ColumnKind
from czsl_models.data.listing import Names
from czsl_models.data.spellings import KnownSpellings
from czsl_models.data.store import leasing
from czsl_models.data.tables.columns import is_same_header
from czsl_models.data.tables.writing import column_title
from czsl_models.errors import InputError
from czsl_models.io.archive_paths import lasting_path, with_origins
from czsl_models.io.progress import Advance, showing
from czsl_models.io.uris import is_uri
from czsl_models.tagging.collection import Collection, GivenLabel
from czsl_models.tagging.picking import RANDOM_SHARE, Draft, Pick, Suggested
from czsl_platform.labelling.label_file import LabelEntry, LabelFile, Status, checked_name, real_path
from czsl_platform.labelling.shipping import Shipping

LEFT_AT_NEXT_PICK = 4  # the next batch is picked again when so few pictures of this one are left
TABLE_ENDING = "-labels.csv"
HITS = 24
SUSPECTS = 24
LEAST_MARGIN = math.log(4)  # a label is doubted if the model finds another answer four times as likely
RARE_NAMES = 5

Json = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Response:
    """What a person has answered for a picture."""

    labels: tuple[Names, ...]
    status: Status


@dataclass(frozen=True)
class Measurement:
    """The accuracy after a batch, in percent."""

    labels: int
    headers: list[str]  # that must all be right
    value: float
    interval: tuple[float, float]
    pictures: int  # on which it is measured


class LabelSession:
    """Pictures are known by their rows in the collection. Any thread may call any method.

    Args:
        collection: The pictures, with any names and labels that the user gave. Those are copied to `file`.
        file: Where the labels are kept.
        batch_size: The pictures in a batch.
        seed: It decides which pictures are drawn at random.
    """

    def __init__(self, collection: Collection, file: LabelFile, batch_size: int, seed: int) -> None:
        self.collection = collection
        self.file = file
        self._batch_size = batch_size
        self._seed = seed
        self._paths = [real_path(path) for path in collection.pictures.paths]
        self._rows = {path: row for row, path in enumerate(self._paths)}
        self._lock = RLock()
        self.revision = 0  # it rises with each change of the state
        self._batch: list[int] = []
        self._batch_number = 0
        self._next_batch: dict[int, str] = {}  # how each was drawn
        self._drawn: dict[int, str] = {}  # of every picture that has been in a batch
        self._suggestions: dict[int, dict[str, Json]] = {}  # by header
        self._fitted: Draft | None = None  # the latest, with which a search need not wait for a fit
        self._suspects: list[int] = []
        self._measurements: list[Measurement] = []
        self._labels_wanted = 0  # in all, for a first accuracy; 0 once there is one
        self._progress = ""
        self._failures: dict[Callable[[], None], str] = {}  # of each step's last run
        self._is_closed = False
        self._fitting = ThreadPoolExecutor(1)
        self._fits: list[Future[None]] = []
        self._queued: set[Callable[[], None]] = set()
        self._shipping = Shipping(self._note_change)
        self._notices = [f"{self._name(path)} is skipped: {reason}" for path, reason in collection.unreadable.items()]
        self._copy_given()
        self._fit_again(measure=True)

    def close(self) -> None:
        self._is_closed = True
        self._shipping.stop()
        self._fitting.shutdown(cancel_futures=True)

    @contextmanager
    def show_progress(self, description: str, total: int | None) -> Iterator[Advance]:
        """Show a fit's long steps on the page in place of the terminal, and give them up once the session is closed."""
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            if self._is_closed:
                raise CancelledError
            done += amount
            self._progress = f"{description}: {done:,} of {total:,}" if total else description
            self._note_change()

        yield advance
        self._progress = ""

    def wait(self) -> None:
        """Return once the model has caught up with the labels."""
        while unfinished := [fit for fit in self._fits if not fit.done()]:
            unfinished[0].result()

    def respond(self, row: int, response: Response | None, before: Response | None) -> bool:
        """Store a picture's answer, or with None take it back.

        Args:
            row: The picture.
            response: The new answer.
            before: The answer that the page showed.

        Returns:
            False, and stores nothing, if the picture has got another answer since, as from a second tab.
        """
        with self._lock:
            self.file.refresh()
            path = self._paths[row]
            stored = self.file.entries.get(path)
            if _known_labels(before) != _known_labels(stored):
                return False
            self.file.put({path: self._entry(row, response, stored) if response else None})
            if response is None and row in self._drawn and row not in self._batch:
                self._batch.insert(0, row)
            left = len(self._unanswered(self._batch))
            if row not in self._batch or not left:
                self._fit_again(measure=True)
            elif left == LEFT_AT_NEXT_PICK:
                self._fit_again(measure=False)
            self._begin_next_batch()
            return True

    def add_name(self, header: str, typed: str, place: int | None) -> str:
        """Add a name to a column, at the end or at a `place` on its scale. Returns the name as it is stored."""
        with self._lock:
            column = next((column for column in self.file.columns if column.header == header), None)
            if column is None:
                raise InputError(f"There is no column {header!r}.")
            name = KnownSpellings(column.names)[checked_name(typed)]
            if name not in column.names:
                names = list(column.names)
                names.insert(len(names) if place is None else place, name)
                self.file.add_columns([replace(column, names=tuple(names))])
                self._fit_again(measure=False)
            return name

    def add_column(self, header: str, kind: ColumnKind, typed: Sequence[str]) -> None:
        with self._lock:
            header = checked_name(header)
            spellings = KnownSpellings(())
            names = tuple(dict.fromkeys(spellings[checked_name(name)] for name in typed if name.strip()))
            is_taken = any(is_same_header(header, column.header) for column in self.file.columns)
            if is_taken or column_title(header) != header or header.lower().startswith("czsl"):
                raise InputError(f"A column cannot be called {header!r}. Choose another name for it.")
            if len(names) < (1 if kind == "set" else 2):
                raise InputError("List two or more names, one on each line.")
            self.file.add_columns([ColumnInfo(header=header, kind=kind, names=names)])
            self._measurements.clear()
            self._fit_again(measure=True)

    def search(self, text: str) -> list[Json]:
        """The unlabelled pictures that best match a text, but for those that are waiting as random ones."""
        with self._lock:
            left_out = {*self._entries(), *filter(self._is_random, self._drawn)}
            left_out.update(row for row, drawn in self._next_batch.items() if drawn == RANDOM)
        matches = self.collection.search(text, count=HITS + len(left_out))
        rows = [match.row for match in matches if match.row not in left_out][:HITS]
        if self._fitted:
            self._suggest(self._fitted, rows)
        return [self.picture(row) for row in rows]

    def fit_arguments(self) -> list[str]:
        """Those of the `czsl` command that ships the model."""
        settings = self.collection.settings
        arguments = ["fit", _as_argument(self.file.path), "--names", _as_argument(self.file.names_path)]
        if settings.backbone != settings.model.default_backbone(demo=False):
            arguments += ["--backbone", settings.backbone]
        if settings.pictures.size:
            arguments += ["--pictures.size", str(settings.pictures.size)]
        if not self.file.entries.keys() <= self._rows.keys():
            arguments.append("--skip-bad-pictures")
        return arguments

    def ship(self) -> None:
        with self._lock:
            self.file.refresh()
            self._shipping.start(self.fit_arguments())

    def picture(self, row: int) -> Json:
        """A picture as the page gets it. The suggestions for one that was drawn at random never leave the server."""
        with self._lock:
            entry = self.file.entries.get(self._paths[row])
            suggestions = {} if self._is_random(row) else self._suggestions.get(row, {})
            return {
                "id": row,
                "name": self._name(self._paths[row]),
                "is_random": self._is_random(row),
                "answer": entry and {"labels": entry.labels, "status": entry.status},
                "suggestions": [suggestions.get(column.header) for column in self.file.columns],
            }

    def state(self) -> Json:
        """All that the page shows, as JSON."""
        with self._lock:
            entries = self._entries()
            labelled = sum(entry.has_label for entry in entries.values())
            suspects = [row for row in self._suspects if row in entries and entries[row].status != "checked"]
            return {
                "revision": self.revision,
                "title": printable(self.file.path.name.removesuffix(TABLE_ENDING)),
                "table": printable(str(self.file.path)),
                "columns": [asdict(column) for column in self.file.columns],
                "pictures": len(self._paths),
                "labelled": labelled,
                "batch_number": self._batch_number,
                "batch": [self.picture(row) for row in self._batch],
                "upcoming": list(self._next_batch),
                "suspects": [self.picture(row) for row in suspects],
                "accuracies": [asdict(measurement) for measurement in self._measurements],
                "labels_needed": max(1, self._labels_wanted - labelled) if self._labels_wanted else 0,
                "rare_names": self._rare_names(),
                "is_fitting": not all(fit.done() for fit in self._fits),
                "progress": self._progress,
                "failure": next(iter(self._failures.values()), ""),
                "notices": [*self._notices, *self.file.warnings, *set(self._failures.values())],
                "shipping": asdict(self._shipping.state) | {"command": shlex.join(["czsl", *self.fit_arguments()])},
            }

    def _copy_given(self) -> None:
        """Copy the user's names and labels. Where the page's table has a row already, that row holds."""
        given = self.collection.columns
        self.file.add_columns(given)
        copies = {}
        changed = []
        for row, label in self.collection.labels.items():
            labels = tuple(_label_in(column, given, label) for column in self.file.columns)
            stored = self.file.entries.get(self._paths[row])
            if stored is None:
                copies[self._paths[row]] = LabelEntry(labels, "copied", label.drawn, self._group(row))
            elif stored.status in ("copied", "skipped") and stored.labels != labels:
                changed.append(self._name(self._paths[row]))
        if copies:
            self.file.put(copies)
        not_shown = [path.name for path in self.file.entries if path not in self._rows]
        if changed:
            self._warn(
                f"your own table has other labels than {self.file.path.name}, which holds, for {first_few(changed)}"
            )
        if not_shown:
            self._warn(f"{self.file.path.name} keeps rows for pictures that are not shown here: {first_few(not_shown)}")

    def _warn(self, text: str) -> None:
        logger.warning(text)
        self._notices.append(text)

    def _entry(self, row: int, response: Response, stored: LabelEntry | None) -> LabelEntry:
        columns = self.file.columns
        if len(response.labels) != len(columns):
            raise InputError("The columns have changed. Reload the page.")
        for column, names in zip(columns, response.labels, strict=True):
            is_right_count = names is None or column.kind == "set" or len(names) == 1
            if not (is_right_count and set(names or ()) <= set(column.names)):
                raise InputError(f"That is no answer for {column.header!r}. Reload the page.")
        labels = tuple(None if names is None else tuple(sorted(set(names))) for names in response.labels)
        if stored:
            return replace(stored, labels=labels, status=response.status)
        return LabelEntry(labels, response.status, self._drawn.get(row, CHOSEN), self._group(row))

    def _entries(self) -> dict[int, LabelEntry]:
        return {self._rows[path]: entry for path, entry in self.file.entries.items() if path in self._rows}

    def _unanswered(self, rows: Sequence[int]) -> list[int]:
        return [row for row in rows if self._paths[row] not in self.file.entries]

    def _is_random(self, row: int) -> bool:
        """Whether the accuracy is measured on this picture. As in a fit, a label with no mark counts as random."""
        entry = self.file.entries.get(self._paths[row])
        if entry:
            return entry.drawn != CHOSEN
        return self._drawn.get(row) == RANDOM

    def _group(self, row: int) -> str:
        groups = self.collection.pictures.groups
        return groups[row] if groups else ""

    def _name(self, path: Path) -> str:
        folder = self.file.path.parent
        path = lasting_path(path)
        return printable(with_origins(str(path.relative_to(folder) if path.is_relative_to(folder) else path)))

    def _rare_names(self) -> list[tuple[str, int]]:
        counts: list[tuple[str, int]] = []
        for place, column in enumerate(self.file.columns):
            used = Counter(name for entry in self.file.entries.values() for name in entry.labels[place] or ())
            counts += [(name, used[name]) for name in column.names]
        return sorted(counts, key=lambda item: item[1])[:RARE_NAMES]

    def _note_change(self, *_: object) -> None:
        with self._lock:
            self.revision += 1

    def _begin_next_batch(self) -> None:
        """Begin the next batch, if this one is done and that one is ready."""
        waiting = self._unanswered(list(self._next_batch))
        if waiting and not self._unanswered(self._batch):
            self._drawn |= {row: self._next_batch[row] for row in waiting}
            self._batch, self._next_batch = waiting, {}
            self._batch_number += 1
        self._note_change()

    def _fit_again(self, measure: bool) -> None:
        """Queue the picking of the next batch, and perhaps a measurement. A step that is still queued serves again."""
        for step in (self._pick, self._measure) if measure else (self._pick,):
            if self.file.columns and step not in self._queued:
                self._queued.add(step)
                fit = self._fitting.submit(self._run, step)
                fit.add_done_callback(self._note_change)
                self._fits = [*(other for other in self._fits if not other.done()), fit]
        self._note_change()

    def _run(self, step: Callable[[], None]) -> None:
        with self._lock:
            self._queued.discard(step)
            self._failures.pop(step, None)
        try:
            step()
        except CancelledError:
            return
        except Exception as error:  # the page must go on saving labels, and say why it has no more pictures
            failure = f"the model could not be fitted: {str(error) or type(error).__name__}"
            logger.warning(failure)
            with self._lock:
                self._failures[step] = failure

    def _draft(self) -> Draft:
        with self._lock:
            labels = {row: GivenLabel(entry.labels, entry.drawn) for row, entry in self._entries().items()}
            return Draft(self.collection, labels, self.file.columns, self._seed)

    def _pick(self) -> None:
        with self._lock:
            draft = self._draft()
            waiting = self._unanswered(self._batch)
            taken = {*self._entries(), *self._batch}
        picks = _interleaved(draft.next_batch(self._batch_size, skip=taken))
        self._suggest(draft, [*waiting, *(pick.row for pick in picks)])
        with self._lock:
            self._fitted = draft
            # The batch that was ready may have begun meanwhile, and this one then repeats some of its pictures.
            self._next_batch = {pick.row: pick.drawn for pick in picks if pick.row not in self._batch}
            self._begin_next_batch()

    def _suggest(self, draft: Draft, rows: list[int]) -> None:
        headers = [column.header for column in draft.columns]
        for row, suggestions in zip(rows, draft.suggest(rows), strict=True):
            self._suggestions[row] = dict(zip(headers, map(_as_json, suggestions), strict=False))

    def _measure(self) -> None:
        with self._lock:
            draft = self._draft()
            count = sum(entry.has_label for entry in self._entries().values())
        measurement = _measurement(draft, count)
        doubts = [doubt for doubt in draft.doubts if doubt.margin > LEAST_MARGIN]
        with self._lock:
            self._labels_wanted = count + math.ceil(draft.labels_needed / RANDOM_SHARE) if draft.labels_needed else 0
            self._measurements = [earlier for earlier in self._measurements if earlier.labels < count]
            if measurement:
                self._measurements.append(measurement)
            # Correcting a measured picture only where the model disagrees would flatter the accuracy.
            checked = {row for row, entry in self._entries().items() if entry.status == "checked"}
            doubts = [doubt for doubt in doubts if not (self._is_random(doubt.row) or doubt.row in checked)][:SUSPECTS]
            self._suspects = [doubt.row for doubt in doubts]
            for doubt in doubts:
                self._suggestions[doubt.row] = {doubt.header: {"names": doubt.suggested, "probabilities": []}}


@contextmanager
def open_session(config: CollectionConfig, table: Path | None, batch_size: int) -> Iterator[LabelSession]:
    """Open the table of labels, and then the pictures, whose encoding can take minutes.

    Args:
        config: The pictures, with any names and labels.
        table: Where the labels are kept. None is beside the data.
        batch_size: The pictures in a batch.

    Raises:
        InputError: If the data or the table cannot be used.
    """
    with LabelFile.open(table or _table_beside(config.data)) as file, leasing():
        session = LabelSession(Collection.open(config), file, batch_size, config.seed)
        with showing(session.show_progress), closing(session):
            yield session


def _table_beside(data: str) -> Path:
    """Data that is not on this machine gets a table in the current folder."""
    path = Path(data.partition("?")[0] if is_uri(data) else data).expanduser()
    path = archive_of(path) or path
    if is_uri(data) or not path.exists():
        return Path(f"{path.stem}{TABLE_ENDING}")
    path = path.resolve()
    return path.parent / f"{path.name if path.is_dir() else path.stem}{TABLE_ENDING}"


def _measurement(draft: Draft, labels: int) -> Measurement | None:
    """That of all labels together, or else of the first column that has one."""
    expected = draft.expected
    rates = {header: rate for header, rate in expected.labels.items() if rate} if expected else {}
    if expected is None or not rates:
        return None
    interval = expected.interval["all"]
    if expected.all is not None and interval:
        pictures = min(rate.pictures for header, rate in rates.items() if header in expected.overall)
        return Measurement(labels, expected.overall, expected.all, interval, pictures)
    header, rate = next(iter(rates.items()))
    return Measurement(labels, [header], rate.value, rate.interval, rate.pictures)


def _known_labels(answer: Response | LabelEntry | None) -> dict[int, set[str]] | None:
    """An answer's labels in a form that a column which was added later does not change."""
    if answer is None:
        return None
    return {place: set(names) for place, names in enumerate(answer.labels) if names is not None}


def _label_in(column: ColumnInfo, given: Sequence[ColumnInfo], label: GivenLabel) -> Names:
    """What a label of the `given` columns says in a stored column."""
    for other, names in zip(given, label.values, strict=True):
        if names is not None and is_same_header(column_title(other.header), column.header):
            return tuple(sorted(KnownSpellings(column.names)[name] for name in names))
    return None


def _as_json(suggested: Suggested) -> Json:
    names = suggested.names if suggested.confidence else None  # a column that does not apply stays unknown
    return {"names": names, "probabilities": list(suggested.probabilities.items())}


def _interleaved(picks: Sequence[Pick]) -> list[Pick]:
    """The random pictures spread evenly among the chosen ones."""
    places: dict[int, float] = {}
    for drawn in (CHOSEN, RANDOM):
        rows = [pick.row for pick in picks if pick.drawn == drawn]
        places |= {row: (number + 0.5) / len(rows) for number, row in enumerate(rows)}
    return sorted(picks, key=lambda pick: places[pick.row])


def _as_argument(path: Path) -> str:
    """A path as an argument: from the current folder, if it lies below that."""
    if not path.is_relative_to(Path.cwd()):
        return str(path)
    relative = str(path.relative_to(Path.cwd()))
    return f".{os.sep}{relative}" if relative.startswith("-") else relative
