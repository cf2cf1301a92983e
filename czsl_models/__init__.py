"""The science of czsl: data, models, metrics and the training loop. Only the names in `__all__` are public."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from czsl_models.core.space import Choice, Range, SearchSpace
from czsl_models.errors import InputError
from czsl_models.io.environment import restored_environment

if TYPE_CHECKING:
    from czsl_models.inference.prediction import Predictor

__all__ = ["Choice", "InputError", "Range", "SearchSpace", "load"]


def load(
    path: str | os.PathLike[str], *, device: str | None = None, backbone: str | None = None, model: type | None = None
) -> "Predictor":
    """Load a saved model, ready to `predict`.

    Args:
        path: Its folder, such as RUN/best.
        device: Torch's name for one. None is the GPU, if there is one.
        backbone: Where the model's pretrained weights are, if they have moved.
        model: Its class, if that cannot be imported, as when a notebook defined it.

    Returns:
        An object with the methods `predict`, `tag` and `embed`.

    Raises:
        InputError: The folder holds no sound model, its backbone is another or is missing, or the device is unusable.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load takes the path of a saved model, such as RUN/best, not a {type(path).__name__}")
    with restored_environment():
        from czsl_models.core.devices import has_mps, named_device
        from czsl_models.core.model import restored_randomness
        from czsl_models.inference.prediction import Predictor
        from czsl_models.saved.model import load_model

        with restored_randomness():
            saved = load_model(Path(path).expanduser(), named_device(device), backbone, model)
        return Predictor(saved, may_use_mps=has_mps() and str(device or "mps").startswith("mps"))
