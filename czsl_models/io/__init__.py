"""Files, URIs, remote storage, time limits and progress."""
