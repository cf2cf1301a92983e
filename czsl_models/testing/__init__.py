"""The tests that every model passes, to run on one's own with pytest; see `docs/own-model.md`."""

import pytest

pytest.register_assert_rewrite("czsl_models.testing.suite")

from czsl_models.testing.suite import ModelSuite  # noqa: E402

__all__ = ["ModelSuite"]
