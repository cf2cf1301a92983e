"""Running czsl models at scale. Only the names in `__all__` are public."""

from czsl_platform.cli.main import main, sweep_main

__all__ = ["main", "sweep_main"]
