"""Writing LaTeX tables that need no package, unless they are longer than a page."""

from collections.abc import Sequence

from czsl_platform.report.private_paths import cut_in_prose

COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "\N{EN DASH}": "--",
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}
PAGE_ROWS = 45  # more need the package longtable


def plain(text: str) -> str:
    """Text that LaTeX sets as it is."""
    return cut_in_prose(" ".join(text.split())).translate(str.maketrans(COMMANDS))


def table(caption: str, columns: str, head: Sequence[Sequence[str]], body: Sequence[Sequence[str]]) -> bytes:
    """A table's LaTeX source.

    Args:
        caption: Plain text, which is escaped here.
        columns: LaTeX's column specification, such as `l|cc`.
        head: The rows of headings, whose cells are LaTeX already.
        body: The other rows, whose cells are LaTeX already.
    """
    title = rf"\caption{{{plain(caption)}}}"
    lines = [r"\hline", *map(_line, head), r"\hline", *map(_line, body), r"\hline"]
    size = r"\scriptsize\setlength{\tabcolsep}{2.5pt}" if len(columns) > 6 else ""
    if len(body) > PAGE_ROWS:
        lines = ["{" + size, rf"\begin{{longtable}}{{{columns}}}", rf"{title} \\", *lines, r"\end{longtable}}"]
    else:
        lines = [rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"]
        lines = [r"\begin{table*}", title, r"\centering" + size, *lines, r"\end{table*}"]
    return "\n".join([*lines, ""]).encode()


def _line(cells: Sequence[str]) -> str:
    """The braces keep a label that starts with [ or * from being read as part of the line break before it."""
    return " & ".join([f"{{{cells[0]}}}", *cells[1:]]) + r" \\"
