"""The manual's model, as a class and as a module's source."""

import re
from pathlib import Path

(SOURCE,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/own-model.md").read_text(), re.DOTALL)


def composer():
    """A new class each time, as if a notebook had defined it."""
    exec(SOURCE, names := {"__name__": "__main__"})
    return names["Composer"]
