"""The process's settings: keeping Ray and MLflow from calling other hosts, and undoing what they change.

Importing this imports neither.
"""

import gc
import logging
import os
import platform
import secrets
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from threading import current_thread, main_thread

from czsl_models.errors import InputError
from czsl_models.io.environment import restored_environment
from czsl_models.io.files import cache_root
from czsl_platform.logs import hiding_credentials

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# A socket's path may have 103 bytes on macOS and 107 on Linux, and Ray adds up to 68 to that of its temporary folder.
LONGEST_TEMPORARY_FOLDER = 35
SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")

# The libraries read these when they are imported.
LIBRARY_SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would build a second environment for its workers
}

LOCAL_CLUSTER_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use loopback, and seek no route to a public address
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_worker_maximum_startup_concurrency": "32",  # at four times this many processes, Ray warns on the terminal
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "AWS_EC2_METADATA_DISABLED": "true",
}


def check_ray_runs_here() -> None:
    if platform.system() == "Windows":
        raise InputError("czsl does not run Ray on Windows. Use WSL2, or train with --in-process, which needs no Ray.")


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, or None for a local one."""
    address = given or os.environ.get("RAY_ADDRESS") or "local"
    return None if address == "local" else address


def only_gpus(gpus: Sequence[int]) -> dict[str, str]:
    """The environment in which new processes see only these of the GPUs that this one sees."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[number] if visible else str(number) for number in gpus]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)} if gpus else {}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    with restored_environment(values):
        os.environ.update(values)
        yield


@contextmanager
def library_environment() -> Iterator[None]:
    """Set the libraries' switches for a block, and keep credentials out of its log and errors.

    Afterwards, undo every change to the environment, theirs too.
    """
    before = dict(os.environ)
    os.environ.update(LIBRARY_SWITCHES)
    try:
        with hiding_credentials():
            yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """Importing torch and its libraries makes a million objects, and Python would go through them again and again."""
    before = gc.get_threshold()
    gc.set_threshold(50_000, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def same_signal_handlers() -> Iterator[None]:
    """Restore the handler of SIGTERM, which Ray replaces when it starts and again when it shuts down."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and current_thread() is main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def quiet(name: str, level: int = logging.ERROR) -> Iterator[None]:
    """Raise the level of an imported library's logger for a block."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


def make_ray_token() -> None:
    """Put a token where Ray documents that it looks for one, unless the user has one.

    Ray would make it in a local cluster's temporary HOME, where `ray get-auth-token` cannot find it.
    """
    if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return
    folder = Path.home() / ".ray"
    with suppress(OSError):  # there is one already, or the home is read-only and Ray's own must do
        folder.mkdir(mode=0o700, exist_ok=True)
        with NamedTemporaryFile("w", dir=folder) as token:  # which only its owner can read
            token.write(secrets.token_hex(32))
            token.flush()
            os.link(token.name, folder / "auth_token")  # it appears whole, and replaces no other


@contextmanager
def local_cluster_variables() -> Iterator[dict[str, str]]:
    """The environment in which to start a local cluster. It is good until the block ends.

    Ray asks the clouds' metadata addresses where it is, and has no switch for that. It does not ask if HOME holds
    `ray_bootstrap_config.yaml`. So it gets a HOME with that file, and with links to everything in the real one:
    model caches, credentials and Ray's token.
    """
    real = Path.home()
    with TemporaryDirectory(prefix="czsl-home-") as name, _short_temporary_folder() as temporary:
        home = Path(name)
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        (home / ".ray").mkdir(mode=0o700)  # Ray refuses a link in this folder's place
        for entry in (*real.glob("*"), *real.glob(".ray/*")):
            link = home / entry.relative_to(real)
            if not link.exists():
                link.symlink_to(entry)
        yield {**LIBRARY_SWITCHES, **LOCAL_CLUSTER_SWITCHES, **temporary, "HOME": name, "CZSL_CACHE": str(cache_root())}


@contextmanager
def _short_temporary_folder() -> Iterator[dict[str, str]]:
    """If the path of the user's temporary folder is too long for Ray's sockets, give Ray a short link to it."""
    chosen = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or ""
    short = next((folder for folder in SHORT_FOLDERS if os.access(folder, os.W_OK)), None)
    if not short or (len(chosen) <= LONGEST_TEMPORARY_FOLDER and chosen.isascii()):
        yield {}
        return
    target = Path(chosen).absolute()
    target.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="czsl-", dir=short) as folder:
        link = Path(folder, "tmp")
        link.symlink_to(target)
        yield {"RAY_TMPDIR": str(link)}
