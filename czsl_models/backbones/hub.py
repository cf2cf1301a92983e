"""Pretrained files from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils.tqdm import tqdm

TIMEOUT_SECONDS = 10


class _DownloadBar(tqdm):
    monitor_interval = 0  # otherwise tqdm starts a thread that outlives the download


def fetch(repo: str, *names: str) -> Path:
    """The first of these files that the repository has. One that is cached costs no connection."""
    for name in names:
        if isinstance(cached := try_to_load_from_cache(repo, name), str):
            return Path(cached)
    failures = []
    for name in names:
        try:
            # Asked once before the download, which would retry an unreachable hub for minutes.
            get_hf_file_metadata(hf_hub_url(repo, name), timeout=TIMEOUT_SECONDS)
        except Exception as error:  # the hub passes on its HTTP client's own errors
            failures.append(error)
            if getattr(getattr(error, "response", None), "status_code", None) != 404:
                break
        else:
            return Path(hf_hub_download(repo, name, tqdm_class=_DownloadBar))
    raise OSError(f"the hub did not give {names[0]} of {repo} ({' '.join(str(failures[0]).split())})")
