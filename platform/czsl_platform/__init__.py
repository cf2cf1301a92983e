"""Running czsl models at scale. Only the names in `__all__` are public; the Python API is the package `czsl`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from czsl_models import SearchSpace

__all__ = ["main", "sweep_main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Do what the `czsl` command does with these arguments, or with this process's, and return the exit code."""
    from czsl_platform.cli import main as cli

    return cli.main(argv)


def sweep_main(model: str, search_space: Callable[[Any], SearchSpace] | None = None) -> int:
    """Do what `czsl sweep MODEL` does with this process's arguments, and return the exit code.

    `search_space` gets the model's config, with the flags applied, and gives the space to use in place of its own.
    """
    from czsl_platform.cli import main, training
    from czsl_platform.workflows.request import Request

    request = Request("sweep", model, search_space=search_space)
    return main.exit_code(lambda: training.run_request(request, sys.argv[1:]))
