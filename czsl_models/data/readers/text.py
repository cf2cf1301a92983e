"""Text files in the encodings that spreadsheets and editors save."""

import codecs
import io
import re
from pathlib import Path

from czsl_models.data import limits
from czsl_models.data.findings import Findings
from czsl_models.errors import InputError

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SAVE_AGAIN = "Save it as CSV in UTF-8."


def read_lines(path: Path, findings: Findings) -> list[str]:
    """A file's lines with their ends, which may be LF, CRLF or CR."""
    check_size(path)
    text = _decode(path.read_bytes(), findings).removesuffix("\x1a")  # old Windows tools end a file with Ctrl-Z
    if "\0" in text:
        raise InputError(f"it is not a text file. {SAVE_AGAIN}")
    check_row_count(max(text.count("\n"), text.count("\r")) - 1)
    return io.StringIO(text, newline="").readlines()


def check_size(path: Path) -> None:
    if path.stat().st_size > limits.TABLE_BYTES:
        raise InputError(f"it is larger than the limit of {limits.TABLE_BYTES:,} bytes. Keep only the labels in it.")


def check_row_count(count: int) -> None:
    if count > limits.ROWS:
        raise InputError(f"it has more than the limit of {limits.ROWS:,} rows. Use a part of it.")


def _decode(content: bytes, findings: Findings) -> str:
    if content.startswith(WORKBOOKS):
        raise InputError(f"it is a workbook or an archive. Unpack an archive; for a workbook: {SAVE_AGAIN}")
    encoding = _encoding(content)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
    # Where some of the text is true UTF-8, reading all of it as Windows-1252 would garble that part.
    if encoding != "utf-8" or not content.decode("utf-8", "ignore").isascii():
        raise InputError(f"line {line} is not in {encoding.removesuffix('-sig').upper()}, as others are. {SAVE_AGAIN}")
    try:
        text = content.decode("cp1252")
    except UnicodeDecodeError:
        raise InputError(f"line {line} is in neither UTF-8 nor Windows-1252. {SAVE_AGAIN}") from None
    example = re.findall(r"\w{0,20}[^\x00-\x7f]\w{0,20}", text)[0]
    findings.warnings.add(
        f"the text was read as Windows-1252. If this looks wrong: {SAVE_AGAIN}", f"line {line}: {example}"
    )
    return text


def _encoding(content: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    start = content[:200]
    if start.count(0) > len(start) / 4:  # UTF-16 with no mark: every other byte of a Latin header is zero
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    return "utf-8"
