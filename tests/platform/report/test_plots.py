import io
import re

import matplotlib

from czsl_platform.report import plots


def two_panels():
    figure, (left, right) = plots.panels(2, 3)
    left.plot([0, 1000], [0, 1], label="a line")
    left.set(title="A title", ylabel="a label")
    figure.colorbar(right.imshow([[0, 1]], interpolation="none"))
    figure.legend(loc="outside lower center")
    return figure


def test_a_plot_that_is_drawn_once_is_the_one_that_matplotlib_draws_twice():
    plain = io.BytesIO()
    with plots.plot_style(), matplotlib.rc_context({"svg.hashsalt": "fixed"}):
        fast = plots.as_bytes(two_panels(), "svg")
        with matplotlib.rc_context({"axes.titley": None}):
            two_panels().savefig(plain, format="svg")
    assert re.sub(rb"<dc:date>.*", b"", fast) == re.sub(rb"<dc:date>.*", b"", plain.getvalue())
