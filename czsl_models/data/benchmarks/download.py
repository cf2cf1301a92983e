"""Downloading a file, with retries that carry on from the last byte received.

pooch would start again from the first byte after a broken connection, and a benchmark has gigabytes.
"""

import re
import ssl
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, InvalidURL
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed

from czsl_models.data import size_limits
from czsl_models.data.findings import printable
from czsl_models.errors import InputError, RunError
from czsl_models.io.progress import progress

PAUSES = (1, 2, 4, 8)  # seconds between the attempts of one round
TIMEOUT_SECONDS = 30
CHUNK = 2**16
TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)  # and every 5xx
NETWORK_ERRORS = (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError)
USE_ANOTHER_SOURCE = "Give another address, or an archive that you have, with --from."


def download(address: str, target: Path) -> None:
    """Download the file, or the part of it that `target` lacks. It is complete only if this returns."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.touch()
    attempts = Retrying(
        retry=retry_if_exception(_is_transient),
        wait=wait_chain(*map(wait_fixed, PAUSES)),
        stop=stop_after_attempt(len(PAUSES) + 1),
        reraise=True,
    )
    size_before = -1
    while target.stat().st_size > size_before:  # another round, if the last one made progress
        size_before = target.stat().st_size
        try:
            return attempts(_download_rest, address, target)
        except (ValueError, InvalidURL) as error:
            raise InputError(f"{address!r} is not a usable address: {printable(str(error))}") from None
        except NETWORK_ERRORS as error:
            cause = printable(f"cannot download {address}: {error}")
            if not _is_transient(error):
                raise InputError(f"{cause}. {USE_ANOTHER_SOURCE}") from None
    raise RunError(f"{cause}. Run the command again to carry on. {USE_ANOTHER_SOURCE}")


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in TRANSIENT
    return isinstance(error, NETWORK_ERRORS) and not isinstance(error, InvalidURL)


def _download_rest(address: str, target: Path) -> None:
    """Request the bytes that `target` lacks, and append them."""
    start = target.stat().st_size
    version_file = target.with_suffix(".edition")
    headers = {"User-Agent": "czsl"}
    if start:
        headers["Range"] = f"bytes={start}-"
        if version_file.exists() and version_file.read_bytes():  # if its file has changed, a server sends all of it
            headers["If-Range"] = version_file.read_text("utf-8")
    try:
        response = urlopen(Request(address, headers=headers), timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if not start or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        if error.headers.get("Content-Range") != f"bytes */{start}":  # else nothing was left to send
            target.write_bytes(b"")
            _download_rest(address, target)
        return
    with response:
        start, total = _span(response, start)
        if not start:
            target.write_bytes(b"")
            version_file.write_text(_version(response), "utf-8")
        file_name = PurePosixPath(urlsplit(address).path).name
        _receive(response, target, total, f"Downloading {printable(file_name)}")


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
            if max(total or 0, file.tell()) > size_limits.ARCHIVE_BYTES:
                raise InputError(
                    f"the download is larger than the limit of {size_limits.ARCHIVE_BYTES:,} bytes. "
                    f"{USE_ANOTHER_SOURCE}"
                )
            advance(file.write(chunk))
        if total is not None and file.tell() < total:
            raise HTTPException(f"the connection closed after {file.tell():,} of {total:,} bytes")
