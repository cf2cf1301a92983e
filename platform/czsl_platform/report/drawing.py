"""What the plots share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from czsl_models.data.findings import printable
from czsl_platform.cluster.environment import quiet

WIDTH = 10  # inches
ACCENT, MUTED = "#0b62a4", "#8a939b"
LONGEST_NAME = 26
STYLE = {
    "text.parse_math": False,  # a label such as $x$ is text
    "svg.fonttype": "none",  # so the browser's fonts set any script
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@contextmanager
def plot_style() -> Iterator[None]:
    """The report's own style, in place of any in the user's matplotlibrc."""
    with quiet("matplotlib"), matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        yield


def panels(count: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def short(name: str, longest: int = LONGEST_NAME) -> str:
    text = printable(name)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-(longest - 1 - longest // 2) :]}"


def as_bytes(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind)
    return file.getvalue()
