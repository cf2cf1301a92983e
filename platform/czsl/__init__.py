"""czsl's Python API; see `docs/python.md`. Importing it imports neither torch, Ray nor MLflow."""

from czsl._commands import ablate, compare, fit, open_run, pick, refit, reproduce, resume, search, sweep, train
from czsl._run import Run
from czsl_models import Choice, InputError, Range, load
from czsl_models.errors import RunError
from czsl_models.version import VERSION as __version__  # noqa: F401, N811

__all__ = [
    "Choice",
    "InputError",
    "Range",
    "Run",
    "RunError",
    "ablate",
    "compare",
    "fit",
    "load",
    "open_run",
    "pick",
    "refit",
    "reproduce",
    "resume",
    "search",
    "sweep",
    "train",
]
