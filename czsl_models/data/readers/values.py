"""From the cells of a source's columns of labels to each column's kind and each picture's names."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from czsl_models.data import size_limits
from czsl_models.data.config import NO_SEPARATOR, TableConfig
from czsl_models.data.dataset import prompt_text
from czsl_models.data.findings import Findings, first_few, printable
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.listing import Listing, Names, PictureRow
from czsl_models.data.spellings import KnownSpellings, name_flaw, tidy, usual_spellings, warn_of_odd_names
from czsl_models.data.tables.cells import USUAL_SEPARATORS, SeparatorDoubtError, find_separators, read_cell
from czsl_models.data.tables.columns import is_same_header
from czsl_models.data.tables.raw_table import BAD_ROWS
from czsl_models.data.tables.writing import MISSING
from czsl_models.errors import InputError

TAG_HEADERS = ("tags", "labels", "keywords", "classes")  # under which spaces may separate names
SET_SHARE = 0.05  # of a column's filled cells with several names, above which an empty cell may well mean none

Readings = dict[str, Names]  # of each distinct cell of a column


def read_values(listing: Listing, config: TableConfig, like: Sequence[ColumnInfo], findings: Findings) -> Listing:
    """Tell each column's kind and names, and give each row its `labels`.

    Args:
        listing: Rows with their cells as they are written.
        config: What the user has said of separators, empty cells and scales.
        like: The columns of a saved model. If there are any, the result has those.
        findings: Receives the rows whose names cannot be used, which are left out, and any warnings.
    """
    if like:
        listing = with_columns(listing, like, findings)
    given: Sequence[ColumnInfo | None] = listing.columns or [None] * len(listing.headers)
    if config.ordered and not like:
        given = _with_scales(listing.headers, given, config)
    counts = [Counter(row.cells[position] for row in listing.rows) for position in range(len(listing.headers))]
    readers = [
        _ColumnReader(header, cells, info, config, listing)
        for header, cells, info in zip(listing.headers, counts, given, strict=True)
    ]
    may_be_sets = _may_be_sets(readers)
    for reader in readers:
        reader.read_empty_cells(may_become_a_set=reader in may_be_sets)
        reader.unify_spellings(findings)
        if not like:
            reader.check_names()
    rows = []
    for row in listing.rows:
        cells = list(zip(readers, row.cells, strict=True))
        flaws = [reader.flaws[cell] for reader, cell in cells if cell in reader.flaws]
        if flaws:
            findings.faults.add(BAD_ROWS, f"{row.place or row.path}: {', and '.join(flaws)}")
        else:
            rows.append(row.labelled(tuple(reader.readings[cell] for reader, cell in cells)))
    return replace(listing, rows=rows, columns=tuple(reader.info for reader in readers))


class _ColumnReader:
    """Reads each distinct cell of a column once. `given` is what a model, a flag or the table itself says of it."""

    def __init__(
        self, header: str, cells: Counter[str], given: ColumnInfo | None, config: TableConfig, listing: Listing
    ) -> None:
        self._cells = cells  # each with its number of rows
        self._given = given
        self._config = config
        self._is_benchmark = listing.kind == "benchmark"
        self._is_exact = listing.is_exact or self._is_benchmark
        self.info = given or ColumnInfo(header=header, kind="one", names=())
        self.info = replace(self.info, unlabelled=tuple(sorted({*self.info.unlabelled, *config.unlabelled})))
        self.readings: Readings = {cell: (cell,) if cell else None for cell in cells}
        if self.info.kind == "set" or not self._is_exact:
            self._divide_cells()
        self._drop_unlabelled()
        self.flaws = self._find_flaws()
        self.readings = {cell: names for cell, names in self.readings.items() if cell not in self.flaws}
        if not given and any(names is not None and len(names) != 1 for names in self.readings.values()):
            self.info = replace(self.info, kind="set")

    def read_empty_cells(self, may_become_a_set: bool) -> None:
        """An empty cell is unknown, unless the user or the saved model says that it is the empty set."""
        empty = self._config.empty
        is_set = self.info.kind == "set"
        has_empty_cells = "" in self.readings
        if empty == "none" and may_become_a_set and has_empty_cells and not self._given:
            self.info = replace(self.info, kind="set", empty_is_none=True)
        elif is_set and empty:
            self.info = replace(self.info, empty_is_none=empty == "none")
        elif is_set and has_empty_cells and not self._given:
            self._ask_about_empty_cells()
        if self.info.empty_is_none and has_empty_cells:
            self.readings[""] = ()

    def unify_spellings(self, findings: Findings) -> None:
        """Give each name one spelling, which is the known one if there is any."""
        counts = self._name_counts()
        key: Callable[[str], str] = str.lower if self._is_exact else prompt_text  # a written table may be edited
        spellings = {name: name for name in counts} if self._is_benchmark else usual_spellings(counts, key, findings)
        if self.info.names:
            known = KnownSpellings(self.info.names)
            spellings = {name: known[usual] for name, usual in spellings.items()}
        for cell, names in self.readings.items():
            if names is None:
                continue
            unified = tuple(sorted({spellings[name] for name in names}))
            if self.info.kind == "set" or len(unified) == 1:
                self.readings[cell] = unified
            else:
                heading = f"{self.info.header!r} takes one name for each picture, so these cells count as unknown"
                findings.warnings.add(printable(heading), f"{cell}: {self._cells[cell]:,} pictures")
                self.readings[cell] = None
        if not self._is_exact:
            new = {name: count for name, count in self._name_counts().items() if name not in self.info.names}
            warn_of_odd_names(self.info.header, new, findings)

    def check_names(self) -> None:
        header = self.info.header
        names = self._name_counts()
        if self.info.kind == "set" and len(names) > size_limits.SET_NAMES:
            raise InputError(
                f"the column {header!r} has sets of {len(names):,} different names, and the limit is "
                f"{size_limits.SET_NAMES:,}. Keep the commonest, or name another column with --label."
            )
        off_the_scale = sorted(names.keys() - set(self.info.names))
        if self.info.kind == "ordered" and off_the_scale:
            raise InputError(
                f"the column {header!r} has values that its scale lacks: {first_few(off_the_scale)}. "
                "Add them to --ordered, or give them to --unlabelled."
            )

    def _divide_cells(self) -> None:
        known = set(map(prompt_text, self.info.names))
        cells = [cell for cell in self._cells if prompt_text(tidy(cell)) not in known]
        separators = self._separators(cells)
        for cell in cells:
            self.readings[cell] = read_cell(cell, separators)
        for cell, names in self.readings.items():
            if names:
                self.readings[cell] = tuple(map(tidy, names))
        is_divided = any(len(self.readings[cell] or ()) > 1 for cell in cells)
        unusual = [separator for separator in separators if separator not in USUAL_SEPARATORS]
        if unusual and is_divided and not self._given:
            self.info = replace(self.info, separator=unusual[0])

    def _separators(self, cells: list[str]) -> list[str]:
        """The marks at which the cells are divided: the user's, the saved model's, or those that the cells show."""
        header = self.info.header
        stated = self._config.separator
        may_be_a_set = self.info.kind == "set" or not self._given
        is_the_object = is_same_header(header, self._config.object_column or "object")
        if stated == NO_SEPARATOR:
            return []
        if stated and may_be_a_set and not is_the_object:
            return [stated]
        if self.info.separator:
            return [self.info.separator, *USUAL_SEPARATORS]
        may_be_words = may_be_a_set and header.lower() in TAG_HEADERS
        if not (may_be_words or self._given):
            self._refuse_free_text()
        try:
            separators = find_separators(cells, self.info.names, may_be_words)
        except SeparatorDoubtError as doubt:
            if stated or not may_be_a_set:
                return []
            raise InputError(
                f"in the column {header!r}, {doubt.mark!r} may separate names in cells such as "
                f"{doubt.example[:80]!r}, or be part of a name. Give `czsl fit` --separator "
                f"{shlex.quote(doubt.mark)} or --separator {NO_SEPARATOR}, or rename those that are one name."
            ) from None
        return [*separators, *USUAL_SEPARATORS] if self.info.kind == "set" else separators

    def _refuse_free_text(self) -> None:
        def is_a_sentence(cell: str) -> bool:
            return any(len(piece.split()) > size_limits.NAME_WORDS for piece in re.split("[;|,>\n]", cell))

        sentences = [cell for cell in self._cells if is_a_sentence(cell)]
        if 2 * len(sentences) > self._cells.total() - self._cells[""]:
            raise InputError(
                f"the column {self.info.header!r} holds free text, such as {sentences[0][:80]!r}: most of its cells "
                f"differ, and have more than the limit of {size_limits.NAME_WORDS} words. Name another column with "
                "--label; or, if each word is a name, give --separator ' '."
            )

    def _drop_unlabelled(self) -> None:
        unlabelled = {prompt_text(tidy(name)) for name in self.info.unlabelled}
        for cell, names in self.readings.items():
            if names and unlabelled:
                kept = tuple(name for name in names if prompt_text(name) not in unlabelled)
                self.readings[cell] = kept or None

    def _find_flaws(self) -> dict[str, str]:
        flaws = {}
        for cell, names in self.readings.items():
            for flaw in filter(None, map(name_flaw, names or ())):
                flaws[cell] = f"the {self.info.header} {flaw}"
        return flaws

    def _ask_about_empty_cells(self) -> None:
        """Refuse to guess what an empty cell means, if many cells have several names and none is written `[]`."""
        sizes: Counter[int] = Counter()
        for cell, names in self.readings.items():
            if names is not None:
                sizes[len(names)] += self._cells[cell]
        writes_empty_sets = sizes[0] > 0
        with_several = sizes.total() - sizes[1]
        if with_several > SET_SHARE * sizes.total() and not writes_empty_sets:
            raise InputError(
                f"the column {self.info.header!r} holds sets of names, and has {self._cells['']:,} empty cells. "
                "If an empty cell means that no name holds, give `czsl fit` --empty none. "
                "If it means that nobody labelled the picture, give --empty unknown."
            )

    def _name_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for cell, names in self.readings.items():
            counts.update(dict.fromkeys(names or (), self._cells[cell]))
        return counts


def _may_be_sets(readers: list[_ColumnReader]) -> list[_ColumnReader]:
    """The columns that `--empty none` makes into sets, if no column is one yet.

    They are those with empty cells. The last column is usually the object, so it is taken only if no other has any.
    """
    if any(reader.info.kind == "set" for reader in readers):
        return []
    return [reader for reader in readers[:-1] if "" in reader.readings] or readers[-1:]


def _with_scales(
    headers: Sequence[str], given: Sequence[ColumnInfo | None], config: TableConfig
) -> list[ColumnInfo | None]:
    columns = list(given)
    for name, scale in config.scales.items():
        position = position_of(name, headers)
        if position is None:
            raise InputError(
                f"--ordered names {name!r}, but the columns of labels are {first_few(headers)}. Add --label."
            )
        columns[position] = ColumnInfo(header=headers[position], kind="ordered", names=tuple(map(tidy, scale)))
    return columns


def with_columns(listing: Listing, like: Sequence[ColumnInfo], findings: Findings) -> Listing:
    """Put the cells under a model's columns. They are matched by their headers, and the rest by their order."""
    headers = tuple(column.header for column in like)
    positions = [position_of(header, listing.headers) for header in headers]
    others = [position for position in range(len(listing.headers)) if position not in positions]
    if len(others) == positions.count(None):
        positions = [others.pop(0) if position is None else position for position in positions]
    elif others:
        raise InputError(
            f"its labels are {first_few(listing.headers)}, and the model's are {first_few(headers)}. "
            "Give --label once for each of the model's, in that order."
        )
    for column, position in zip(like, positions, strict=True):
        if position is None:
            findings.warnings.add("the data lacks these columns of the model, so they count as unknown", column.header)
    unknown = [MISSING if column.kind == "set" else "" for column in like]  # an empty cell may be the empty set

    def cells_of(row: PictureRow) -> tuple[str, ...]:
        return tuple(
            cell if position is None else row.cells[position] for position, cell in zip(positions, unknown, strict=True)
        )

    rows = [row._replace(cells=cells_of(row)) for row in listing.rows]
    return replace(listing, rows=rows, headers=headers, columns=tuple(like))


def position_of(wanted: str, headers: Sequence[str]) -> int | None:
    if wanted in headers:
        return headers.index(wanted)
    return next((position for position, header in enumerate(headers) if is_same_header(header, wanted)), None)
