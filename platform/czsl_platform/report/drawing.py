"""What the plots share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backend_bases import get_registered_canvas_class
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from czsl_models.data.findings import printable
from czsl_platform.cluster.environment import quiet

WIDTH = 10  # inches
POINTS_PER_INCH = 72  # the resolution at which SVG and PDF are drawn
ACCENT, MUTED = "#0b62a4", "#8a939b"
LONGEST_NAME = 26
STYLE = {
    "text.parse_math": False,  # a label such as $x$ is text
    "svg.fonttype": "none",  # so the browser's fonts set any script
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titley": 1.0,  # nothing stands above the axes, and finding that out means measuring every tick again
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
    """A new figure, `height` inches high, with a row of `count` axes. The `options` are those of `subplots`."""
    figure = Figure((WIDTH, height), dpi=POINTS_PER_INCH, layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def short(name: str, longest: int = LONGEST_NAME) -> str:
    text = printable(name)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-(longest - 1 - longest // 2) :]}"


def as_bytes(figure: Figure, kind: str) -> bytes:
    """The figure as a file of this `kind`: svg or pdf.

    It is laid out here, since `savefig` draws a figure twice if that has a layout engine.
    """
    get_registered_canvas_class(kind)(figure)  # so that its texts are measured as this format sets them
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    file = io.BytesIO()
    figure.savefig(file, format=kind)
    return file.getvalue()
