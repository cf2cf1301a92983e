"""`--storage`: a copy of a run's folder that outlives the machine, and that one process at a time may write."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Event

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from czsl_models.errors import InputError, RunError
from czsl_models.io.disk import as_full_disk
from czsl_models.io.remote import ERRORS, Remote
from czsl_models.io.timeouts import in_background, with_timeout
from czsl_platform.runs.paths import check_utf8

LEASE = ".lease"
RENEWAL_SECONDS = 4
LEASE_SECONDS = 20  # a lease that has not been renewed in this time is a dead process's
ATTEMPTS = 8  # of each change, over two minutes

logger = logging.getLogger(__name__)


def open_storage(uri: str) -> Remote:
    """Open a storage, and check that a file can be written there and read back."""

    def probe() -> Remote:
        place = Remote.open(uri)
        marker = place / f".probe-{uuid.uuid4().hex}"
        _write(marker, b"czsl")
        marker.read()
        marker.delete()
        return place

    check_utf8(uri, "Give another --storage.")
    try:
        return with_timeout(probe)
    except ERRORS as error:
        refusal = InputError(
            f"cannot write to the storage {uri}: {error}\nCheck the URI, that its bucket exists, and the credentials."
        )
        raise as_full_disk(error, uri) or refusal from None


class Storage:
    """The stored copy of one run. Each change is tried again if it fails, and is made only under the lease."""

    def __init__(self, place: Remote) -> None:
        self.place = place  # the run's own folder
        self.uri = place.uri
        self._holder = uuid.uuid4().hex.encode()
        self._lease_is_lost = False
        self._renewed_at = 0.0  # by the wall clock, which goes on while a laptop sleeps
        self._is_failing = False

    def upload(self, source: Path, name: str) -> None:
        self._with_retries(lambda: (self.place / name).upload(source))

    def upload_together(self, folder: Path, names: list[str]) -> None:
        """Upload files that are useless apart. If Ctrl-C comes between two, the rest are still sent."""
        left = list(names)
        try:
            while left:
                self.upload(folder / left[0], left[0])
                del left[0]
        except KeyboardInterrupt:
            if not self._is_failing:
                for name in left:
                    self.upload(folder / name, name)
            raise

    def delete(self, name: str) -> None:
        self._with_retries((self.place / name).delete)

    def delete_folder(self, name: str) -> None:
        self._with_retries(lambda: _delete_folder(self.place / name))

    @contextmanager
    def leased(self) -> Iterator[None]:
        """Keep other processes out. Object stores have no locks, so this one keeps rewriting a lease file."""
        lease = self.place / LEASE
        ended = Event()
        self._wait_for_lease(lease)
        _write(lease, self._holder)
        self._renewed_at = time.time()
        renewing = in_background(lambda: self._keep_renewing(ended))
        try:
            yield
        finally:
            ended.set()
            with suppress(*ERRORS):
                renewing.result(timeout=RENEWAL_SECONDS)
                if not self._lease_is_lost:
                    with_timeout(lease.delete)

    def _wait_for_lease(self, lease: Remote) -> None:
        """Watch an existing lease. One that does not change was left by a dead process, and may be taken over."""
        held = lease.read()
        if held is None:
            return
        logger.info(f"Making sure that no other process is working in {self.uri}")
        for _ in range(LEASE_SECONDS):
            time.sleep(1)
            latest = lease.read()
            if latest is None:
                return
            if latest != held:
                raise InputError(f"another process is working in {self.uri}. Wait for it to end.")

    def _keep_renewing(self, ended: Event) -> None:
        while not (self._lease_is_lost or ended.wait(RENEWAL_SECONDS)):
            with suppress(*ERRORS):
                self._renew()

    def _renew(self) -> None:
        lease = self.place / LEASE
        now = time.time()
        if self._lease_is_lost or not (lease.read() or b"").startswith(self._holder):
            self._lease_is_lost = True
            return
        _write(lease, self._holder + f" {now}".encode())
        self._renewed_at = now

    def _with_retries(self, change: Callable[[], None]) -> None:
        """After one change has been given up, the rest get one try each, so that the run can end."""
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, ERRORS) and not as_full_disk(error, self.uri)),
            stop=stop_after_attempt(1 if self._is_failing else ATTEMPTS),
            wait=wait_exponential(max=60),
            before_sleep=_warn_of_retry,
            reraise=True,
        )
        try:
            retrying(self._try_under_lease, change)
        except ERRORS as error:
            failure = RunError(f"the storage {self.uri} cannot be written: {error}")
            raise as_full_disk(error, self.uri) or failure from None

    def _try_under_lease(self, change: Callable[[], None]) -> None:
        try:
            if time.time() - self._renewed_at > LEASE_SECONDS / 2:
                self._renew()
            if self._lease_is_lost:
                raise RunError(f"another process has taken over {self.uri}")
            change()
        except ERRORS:
            self._is_failing = True
            raise
        self._is_failing = False


def _warn_of_retry(state: RetryCallState) -> None:
    cause = state.outcome and state.outcome.exception()
    logger.warning(f"the storage cannot be written; trying again in {state.upcoming_sleep:g} s. {cause}")


def _write(file: Remote, content: bytes) -> None:
    with NamedTemporaryFile(buffering=0) as temporary:
        temporary.write(content)
        file.upload(Path(temporary.name))


def _delete_folder(folder: Remote) -> None:
    if folder.exists():
        folder.system.delete_dir(str(folder.path))
