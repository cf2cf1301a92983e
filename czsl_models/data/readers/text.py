"""Text files in the encodings that spreadsheets and editors save."""

import io
import re
from pathlib import Path

from charset_normalizer import from_bytes

from czsl_models.data import limits
from czsl_models.data.findings import Findings
from czsl_models.data.readers.columns import HeaderError
from czsl_models.errors import InputError

ENCODINGS = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}  # by preference
ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd")  # gzip, xz, 7z, RAR, Zstandard
SAVE_AGAIN = "Save it as CSV in UTF-8."


def read_lines(path: Path, findings: Findings) -> list[str]:
    """A file's lines with their ends, which may be LF, CRLF or CR."""
    check_size(path.stat().st_size)
    content = path.read_bytes()
    if content.startswith(ARCHIVES):
        raise InputError("it is a workbook or an archive. Name an archive .zip; save a workbook as .xlsx or as CSV.")
    if content.startswith(COMPRESSED):
        raise InputError(
            "it is compressed, and only archives named .zip, .tar or .tar.gz, .bz2 or .xz are read. Unpack it."
        )
    # The detector must not reject an encoding because the labels look unlike prose. UTF-8 wins if it fits.
    matches = from_bytes(content, cp_isolation=list(ENCODINGS), threshold=100, preemptive_behaviour=False)
    match = min(
        (match for match in matches if "\0" not in str(match)),
        key=lambda match: ENCODINGS[match.encoding],
        default=None,
    )
    if match is None or (b"\n" in content and not re.search("[\r\n]", str(match))):  # most bytes pass for UTF-16
        raise HeaderError(f"it is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. {SAVE_AGAIN}")
    text = str(match).removesuffix("\x1a")  # old Windows tools end a file with Ctrl-Z
    if match.encoding == "cp1252":
        _warn_of_garbling(text, findings)
    check_row_count(max(text.count("\n"), text.count("\r")) - 1)
    return io.StringIO(text, newline="").readlines()


def check_size(size: int) -> None:
    if size > limits.TABLE_BYTES:
        raise InputError(f"it is larger than the limit of {limits.TABLE_BYTES:,} bytes. Keep only the labels in it.")


def check_row_count(count: int) -> None:
    if count > limits.ROWS:
        raise InputError(f"it has more than the limit of {limits.ROWS:,} rows. Use a part of it.")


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
