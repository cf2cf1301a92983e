"""Running czsl models at scale. Only the names in `__all__` are public."""

from czsl_platform.cli.main import sweep_main

__all__ = ["sweep_main"]
