"""Whether a run's file, or a saved model in it, is as it was written."""

from pathlib import Path

from czsl_models.core.model_files import MODEL_FILES, read_model_files
from czsl_models.errors import DamagedFileError
from czsl_models.training import CHECKPOINTS
from czsl_platform.runs.folder import RunFolder


def fault_of(path: Path) -> str | None:
    """A sentence that names the damaged or missing file. A path with no suffix is the folder of a saved model."""
    try:
        if not path.suffix:
            read_model_files(path)
        elif path.name in MODEL_FILES:
            read_model_files(path.parent)
        elif path.suffix == ".json":
            RunFolder(path.parent).read(path.name)
        elif path.parent.name == CHECKPOINTS:
            from czsl_models.training.checkpoint import read_checkpoint  # it imports torch

            read_checkpoint(path)
    except DamagedFileError as error:
        return error.fault
    return None
