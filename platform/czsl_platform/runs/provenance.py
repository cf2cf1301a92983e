"""What a result came from: the data, the code and the libraries."""

import hashlib
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

import czsl_models
from czsl_models.data.dataset import Dataset
from czsl_models.version import VERSION
from czsl_platform.runs.info import DataInfo

LIBRARIES = ("mlflow", "numpy", "open_clip_torch", "optuna", "pillow", "ray", "torch", "torchvision")
PACKAGES = (Path(czsl_models.__file__).parent, Path(__file__).parents[1])


def describe_data(dataset: Dataset) -> DataInfo:
    return DataInfo(name=dataset.title, synthetic=dataset.synthetic, fingerprint=dataset.fingerprint)


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in LIBRARIES}
    return {"python": platform.python_version(), "czsl": VERSION, **libraries, "source": _source_digest(), **_commit()}


def _source_digest() -> str:
    """Names the code that ran, in a wheel too, and with any edits that are not committed."""
    files = (file for package in PACKAGES for file in sorted(package.rglob("*.py")))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _commit() -> dict[str, str]:
    checkout = PACKAGES[0].parent
    if not (checkout / ".git").exists():
        return {}
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return {"commit": subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()}
    except (OSError, subprocess.CalledProcessError):
        return {}
