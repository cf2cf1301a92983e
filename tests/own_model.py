"""The manual's models, as classes and as a module's source."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs/own-model.md").read_text()
SOURCE, VARIANT, PARTS, SUITE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def defined(source, name):
    """A new class each time, as if a notebook had defined it."""
    exec(source, names := {"__name__": "__main__"})
    return names[name]


def composer():
    return defined(SOURCE, "Composer")


def variant_of_eva():
    return defined(VARIANT, "MarginEva")
