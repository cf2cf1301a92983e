"""The tests that every model passes, to run on one's own with pytest; see `docs/own-model.md`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from czsl_models.testing.suite import ModelSuite

__all__ = ["ModelSuite"]


def __getattr__(name: str) -> type:
    """Import the suite when it is asked for, so that `stand_ins` can be used without pytest."""
    if name != "ModelSuite":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pytest

    pytest.register_assert_rewrite("czsl_models.testing.suite")
    from czsl_models.testing.suite import ModelSuite

    return ModelSuite
