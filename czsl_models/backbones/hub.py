"""Pretrained files from the Hugging Face hub."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

TIMEOUT_SECONDS = 10


class MissingFileError(OSError):
    """The repository is there, and has none of the files."""


class _DownloadBar(tqdm):
    monitor_interval = 0  # otherwise tqdm starts a thread that outlives the download


def cached(repo: str, *names: str) -> Path | None:
    """The first of these files that is on this machine."""
    return next((Path(path) for name in names if isinstance(path := try_to_load_from_cache(repo, name), str)), None)


def fetch(repo: str, *names: str) -> Path:
    """The first of these files that the repository has. What is cached, even a file's absence, costs no connection."""
    if path := cached(repo, *names):
        return path
    for name in (name for name in names if try_to_load_from_cache(repo, name) is None):
        try:
            # Asked once before the download, which would retry an unreachable hub for minutes.
            get_hf_file_metadata(hf_hub_url(repo, name), timeout=TIMEOUT_SECONDS)
        except Exception as error:  # the hub passes on its HTTP client's own errors
            if getattr(getattr(error, "response", None), "status_code", None) != 404:
                raise OSError(f"the hub did not give {name} of {repo} ({' '.join(str(error).split())})") from None
            if not isinstance(error, EntryNotFoundError):
                continue
        with suppress(EntryNotFoundError):  # which the download notes in the cache
            return Path(hf_hub_download(repo, name, tqdm_class=_DownloadBar))
    raise MissingFileError(f"{repo} has no {' or '.join(names)}")
