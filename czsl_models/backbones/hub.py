"""Pretrained files from the Hugging Face hub."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils.tqdm import tqdm
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed

from czsl_models.errors import InputError

OPEN_CLIP_CONFIG = "open_clip_config.json"
OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
PAPERS_NAMES = ("ViT-B/32", "ViT-B/16", "ViT-L/14", "ViT-L/14@336px", "RN50", "RN101")  # of OpenAI's weights

TIMEOUT_SECONDS = 10
PAUSES = (2, 5, 15, 30, 60)  # seconds before each further attempt

Loaded = TypeVar("Loaded")

tqdm.monitor_interval = 0  # otherwise the hub's progress bar starts a thread that outlives the download


class MissingFileError(OSError):
    """The repository exists, but has none of the requested files."""


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # from the hub, or from any reader of a damaged file
        raise InputError(
            f"the weights of the backbone {name} cannot be had: {error}\n"
            "Check the name and the connection, or choose another: --backbone dinov2-gpt2 is small, and "
            "--backbone local-dir:FOLDER reads a CLIP or SigLIP that is on this machine."
        ) from error


def cached(repo: str, *names: str) -> Path | None:
    """The first of these files that is in the hub's local cache."""
    for name in names:
        path = try_to_load_from_cache(repo, name)
        if isinstance(path, str):
            return Path(path)
    return None


def fetch(repo: str, *names: str) -> Path:
    """Download the first of these files that exists. A cached file, or a cached absence, needs no connection."""
    if path := cached(repo, *names):
        return path
    for name in names:
        if try_to_load_from_cache(repo, name) is not None:  # the cache knows that it does not exist
            continue
        try:
            with suppress(EntryNotFoundError):
                # Asked once before the download, which would retry an unreachable hub for minutes.
                get_hf_file_metadata(hf_hub_url(repo, name), timeout=TIMEOUT_SECONDS)
            return Path(hf_hub_download(repo, name))  # this also caches a 404
        except Exception as error:  # the hub passes on its HTTP client's own errors
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
                raise
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status != 404:
                kind = ConnectionError if status in (None, 408, 429) or status >= 500 else OSError
                raise kind(f"the hub did not give {name} of {repo} ({' '.join(str(error).split())})") from None
    raise MissingFileError(f"{repo} has no {' or '.join(names)}")


def retrying(load: Callable[[], Loaded]) -> Loaded:
    """Load a model, and try again while the hub cannot be reached. A refusal is final."""
    attempts = Retrying(
        retry=retry_if_exception(
            lambda error: isinstance(error, InputError) and isinstance(error.__cause__, ConnectionError)
        ),
        wait=wait_chain(*map(wait_fixed, PAUSES)),
        stop=stop_after_attempt(len(PAUSES) + 1),
        before_sleep=_warn_of_retry,
        reraise=True,
    )
    return attempts(load)


def _warn_of_retry(state: RetryCallState) -> None:
    error = state.outcome.exception() if state.outcome else None
    pause = PAUSES[state.attempt_number - 1]
    logging.getLogger(__name__).warning(f"{error and error.__cause__}. Trying again in {pause} s.")
