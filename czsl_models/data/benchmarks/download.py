"""Downloading a file, with retries that carry on from the last byte received."""

import re
import ssl
import time
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, InvalidURL
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from czsl_models.data import limits
from czsl_models.data.findings import printable
from czsl_models.errors import InputError, RunError
from czsl_models.io.progress import progress

PAUSES = (1, 2, 4, 8)  # seconds before each further try that follows one with no progress
TIMEOUT_SECONDS = 30
CHUNK = 2**16
TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)  # and every 5xx
NETWORK_ERRORS = (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError)
USE_ANOTHER_SOURCE = "Give another address, or an archive that you have, with --from."


def download(address: str, target: Path) -> None:
    """Bring `target` up to the whole of what the address serves. It is whole only if this returns."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.touch()
    failures, furthest = 0, target.stat().st_size
    while True:
        try:
            return _continue(address, target)
        except (ValueError, InvalidURL) as error:
            raise InputError(f"{address!r} is not a usable address: {printable(str(error))}") from None
        except NETWORK_ERRORS as error:
            cause = printable(f"cannot download {address}: {error}")
            if isinstance(error, HTTPError) and error.code < 500 and error.code not in TRANSIENT:
                raise InputError(f"{cause}. {USE_ANOTHER_SOURCE}") from None
        if target.stat().st_size > furthest:
            failures, furthest = 0, target.stat().st_size
        if failures == len(PAUSES):
            raise RunError(f"{cause}. Run the command again to carry on. {USE_ANOTHER_SOURCE}")
        time.sleep(PAUSES[failures])
        failures += 1


def _continue(address: str, target: Path) -> None:
    start, version = target.stat().st_size, target.with_suffix(".edition")
    headers = {"User-Agent": "czsl"}
    if start:
        headers["Range"] = f"bytes={start}-"
        if version.exists() and version.read_bytes():  # a server whose file has changed then sends all of the new one
            headers["If-Range"] = version.read_text("utf-8")
    try:
        response = urlopen(Request(address, headers=headers), timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if not start or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        if error.headers.get("Content-Range") != f"bytes */{start}":  # else nothing was left to send
            target.write_bytes(b"")
            _continue(address, target)
        return
    with response:
        start, total = _span(response, start)
        if not start:
            target.write_bytes(b"")
            version.write_text(_version(response), "utf-8")
        _receive(response, target, total, f"Downloading {printable(address.rpartition('/')[2])}")


def _version(response: HTTPResponse) -> str:
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")  # If-Range takes no weak tag


def _span(response: HTTPResponse, asked: int) -> tuple[int, int | None]:
    """Where a response starts in the file, and the file's size if the server tells it."""
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        return 0, response.length
    span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if not span or int(span[1]) != asked:
        raise HTTPException("the server sent another part than was asked for")
    return asked, int(span[2])


def _receive(response: HTTPResponse, target: Path, total: int | None, description: str) -> None:
    with target.open("ab") as file, progress(description, total) as advance:
        advance(file.tell())
        while chunk := response.read1(CHUNK):
            if max(total or 0, file.tell()) > limits.ARCHIVE_BYTES:
                raise InputError(
                    f"the download is larger than the limit of {limits.ARCHIVE_BYTES:,} bytes. {USE_ANOTHER_SOURCE}"
                )
            advance(file.write(chunk))
        if total is not None and file.tell() < total:
            raise HTTPException(f"the connection closed after {file.tell():,} of {total:,} bytes")
