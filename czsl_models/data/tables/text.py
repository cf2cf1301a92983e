"""Tables in text files: their encodings, CSV and TSV with any usual delimiter, and JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import mode

from charset_normalizer import from_bytes

from czsl_models.data import size_limits
from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings
from czsl_models.data.spellings import trim
from czsl_models.data.tables.columns import HeaderError, NameColumns, find_columns, header_score, shop_of
from czsl_models.data.tables.raw_table import BAD_ROWS, HEADER_WITHIN, RawRow, RawTable, as_records
from czsl_models.errors import InputError

ENCODINGS = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}  # by preference
ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how a zip and an old Office file begin
COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd")  # gzip, xz, 7z, RAR, Zstandard
SAVE_AGAIN = "Save it as CSV in UTF-8."

DELIMITERS = ",;\t|"


def read_lines(path: Path, findings: Findings) -> list[str]:
    """A file's lines with their ends, which may be LF, CRLF or CR."""
    size_limits.check_table_bytes(path.stat().st_size)
    content = path.read_bytes()
    if content.startswith(ARCHIVES):
        raise InputError("it is a workbook or an archive. Name an archive .zip; save a workbook as .xlsx or as CSV.")
    if content.startswith(COMPRESSED):
        raise InputError(
            "it is compressed, and only archives named .zip, .tar or .tar.gz, .bz2 or .xz are read. Unpack it."
        )
    text = _decode(content, findings).removesuffix("\x1a")  # old Windows tools end a file with Ctrl-Z
    size_limits.check_row_count(max(text.count("\n"), text.count("\r")) - 1)
    return io.StringIO(text, newline="").readlines()


def _decode(content: bytes, findings: Findings) -> str:
    # The detector must not reject an encoding because the labels look unlike prose. UTF-8 wins if it fits.
    matches = from_bytes(content, cp_isolation=list(ENCODINGS), threshold=100, preemptive_behaviour=False)
    match = min(
        (match for match in matches if "\0" not in str(match)),
        key=lambda match: ENCODINGS[match.encoding],
        default=None,
    )
    if match is None or (b"\n" in content and not re.search("[\r\n]", str(match))):  # most bytes pass for UTF-16
        raise HeaderError(f"it is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. {SAVE_AGAIN}")
    if match.encoding == "cp1252":
        _warn_of_garbling(str(match), findings)
    return str(match)


def _warn_of_garbling(text: str, findings: Findings) -> None:
    """Warn with a sample of the text read as Windows-1252. Refuse a file that mixes that with UTF-8."""
    escaped = text.encode("cp1252").decode(errors="surrogateescape")
    first = re.search("[\udc80-\udcff]", escaped)
    if not first:
        return
    line = escaped.count("\n", 0, first.start()) + 1
    if re.search("[^\x00-\x7f\udc80-\udcff]", escaped):
        raise InputError(f"line {line} is not in UTF-8, as others are. {SAVE_AGAIN}")
    sample = re.findall(r"\w{0,20}[^\x00-\x7f]\w{0,20}", text[max(0, first.start() - 20) : first.end() + 20])[0]
    heading = f"the text was read as Windows-1252. If this looks wrong: {SAVE_AGAIN}"
    findings.warnings.add(heading, f"line {line}: {sample}")


def read_delimited(lines: list[str], config: SourceConfig, findings: Findings) -> RawTable:
    """A CSV or TSV file, which may have a title above its header."""
    start, delimiter = _find_header(lines, config)
    header = _split_line(lines[start], delimiter)
    columns = find_columns(header, config)
    width = max(position for position, name in enumerate(header) if name) + 1
    has_prose = bool(shop_of(header, config))  # its descriptions have line breaks and commas
    rows = list(_split_lines(lines, start + 1, delimiter, width, has_prose, findings))
    lengths = [len(cells) for _, cells in rows if any(cells)]
    usual_length = max(len(header), mode(lengths or [0]))
    records = []
    for place, cells in rows:
        if len(cells) > usual_length and cells[width - 1] and not any(cells[width:]):
            findings.warnings.add(
                f"these rows are longer than the rest. Quote any cell that holds {delimiter!r}", place
            )
        if any(cells[width:]):
            findings.faults.add(
                BAD_ROWS, f"{place}: more cells than the header has; quote a cell that holds {delimiter!r}"
            )
        elif any(cells) and cells != header:  # joined files repeat their header
            cells += [""] * (width - len(cells))
            records.append(RawRow(place, {role: cells[position] for role, position in columns.items()}))
    return RawTable(header, columns, records)


def _find_header(lines: list[str], config: SourceConfig) -> tuple[int, str]:
    """The first line, and the delimiter, that name the most required columns."""
    numbers = list(range(min(HEADER_WITHIN, len(lines))))
    if isinstance(config, NameColumns):  # any text can be its header
        filled = [number for number in numbers if trim(lines[number]).strip(DELIMITERS) not in ("", "sep=")]
        numbers = filled[:1] or numbers
    guesses = ((number, delimiter) for number in numbers for delimiter in DELIMITERS)
    return max(guesses, key=lambda guess: header_score(_split_line(lines[guess[0]], guess[1]), config))


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
    return [trim(cell) for cell in cells]


def _split_lines(
    lines: list[str], start: int, delimiter: str, width: int, has_prose: bool, findings: Findings
) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's place and cells. A row with a stray quote is reported, and reading goes on after it."""
    while start < len(lines):
        # Strict, because a lenient reader takes all the rows below one stray quote for a single cell.
        below = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(below, delimiter=delimiter, skipinitialspace=True, strict=True)
        done = 0  # lines of the rows that this reader has given
        try:
            for cells in reader:
                spans_lines = reader.line_num > done + 1
                if spans_lines and not has_prose and any(_holds_a_row(cell, delimiter, width) for cell in cells):
                    raise csv.Error("one cell holds the rows below")
                yield f"line {start + done + 1}", [trim(cell) for cell in cells]
                done = reader.line_num
        except csv.Error as error:
            case = f"line {start + done + 1}: a quote is out of place, or a cell is far too long ({error})"
            findings.faults.add(BAD_ROWS, case)
        start += done + 1


def _holds_a_row(cell: str, delimiter: str, width: int) -> bool:
    """Whether a quoted cell contains whole rows, as happens between two stray quotes such as ditto marks."""
    return any(line.count(delimiter) >= min(2, width - 1) for line in cell.splitlines()[1:])


def read_json_lines(lines: list[str], config: SourceConfig, findings: Findings) -> RawTable:
    if "".join(lines[:HEADER_WITHIN]).lstrip().startswith("["):
        raise InputError("it holds a JSON list. Write JSON Lines: one object on each line.")
    objects = dict(_parse_json_lines(lines, findings))
    if not objects:
        raise InputError("no line of it is a JSON object. Write JSON Lines: one object on each line.")
    header = list(dict.fromkeys(key for values in objects.values() for key in values))
    columns = find_columns(header, config)
    keys = {role: header[position] for role, position in columns.items()}
    rows = ((place, {role: values.get(key) for role, key in keys.items()}) for place, values in objects.items())
    return RawTable(header, columns, list(as_records(rows, findings)))


def _parse_json_lines(lines: list[str], findings: Findings) -> Iterator[tuple[str, dict[str, object]]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_without_repeats)
    for number, line in enumerate(map(trim, lines), 1):
        if not line:
            continue
        try:
            values = decoder.decode(line)
            if not isinstance(values, dict):
                raise ValueError("it is another kind of value")
            yield f"line {number}", values
        except (ValueError, RecursionError) as error:
            findings.faults.add(BAD_ROWS, f"line {number}: not one JSON object ({getattr(error, 'msg', error)})")


def _without_repeats(items: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(items)
    if len(values) < len(items):
        raise ValueError("a key is repeated")
    return values
