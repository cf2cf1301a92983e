"""The manual's models, as classes and as a module's source."""

import re
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/own-model.md").read_text()
SOURCE, SUITE, VARIANT, PARTS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def defined(source, name):
    """A new class each time, as if a notebook had defined it."""
    with pytest.MonkeyPatch.context() as patch:
        # A notebook has no file. From Python 3.13, pydantic would look for the class's docstrings in pytest's.
        patch.delattr(sys.modules["__main__"], "__file__", raising=False)
        exec(source, names := {"__name__": "__main__"})
    return names[name]


def composer():
    return defined(SOURCE, "Composer")


def variant_of_eva():
    return defined(VARIANT, "MarginEva")
