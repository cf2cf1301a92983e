"""What a result came from: the data, the code and the libraries."""

import hashlib
import logging
import platform
import subprocess
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import czsl_models
from czsl_models.core.model_code import Code, code_digest
from czsl_models.core.model_config import model_code
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_models.data.label_table import LabelTable
from czsl_models.version import VERSION
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.records import DataInfo

LIBRARIES = ("mlflow", "numpy", "open_clip_torch", "optuna", "pillow", "ray", "torch", "torchvision")
PACKAGES = (Path(czsl_models.__file__).parent, Path(__file__).parents[1])

logger = logging.getLogger(__name__)


def describe_data(dataset: Dataset | LabelTable) -> DataInfo:
    return DataInfo(name=dataset.title, synthetic=dataset.synthetic, fingerprint=dataset.fingerprint)


def code_of(variants: Iterable[Settings]) -> Code:
    """The source of the user's own models."""
    return {name: text for settings in variants for name, text in model_code(settings.model).items()}


def versions(code: Code) -> dict[str, str]:
    """The versions of Python, czsl and its libraries, and digests of czsl's source and of the user's `code`."""
    libraries = {name: version(name) for name in LIBRARIES}
    sources = {"source": _source_digest(), **_commit()}
    if code:
        sources["model_code"] = code_digest(code)
    return {"python": platform.python_version(), "czsl": VERSION, **libraries, **sources}


def keep_code(code: Code, folder: RunFolder) -> list[Path]:
    """Store it beside any other version that the run has used. Returns the paths to log to MLflow."""
    for name, text in code.items():
        folder.put(f"{_place(code_digest(code))}/{name}", text.encode(errors="backslashreplace"))
    return [folder.path / "code"] if code else []


def warn_of_other_versions(code: Code, earlier: list[dict[str, str]], folder: RunFolder) -> None:
    if earlier:
        logger.warning("other code or libraries began this run; its trials are kept. See run.json's earlier_versions.")
    if not code:
        return
    other_digests = {recorded.get("model_code") for recorded in earlier} - {None, code_digest(code)}
    if other_digests:
        places = " and ".join(sorted(str(folder.path / _place(str(digest))) for digest in other_digests))
        logger.warning(
            f"the model's code ({', '.join(code)}) has changed since this run began. The trials that it has trained "
            f"are kept, but are evaluated by the new code. Their own is in {places}."
        )


def _place(digest: str) -> str:
    return f"code/{digest[:12]}"


def _source_digest() -> str:
    """Identifies czsl's code, even if it came from a wheel or has edits that are not committed."""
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
