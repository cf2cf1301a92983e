"""Filling the pages' templates, and an audit's page of thumbnails."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import jinja2

from czsl_models.io.files import write_bytes
from czsl_models.io.uris import without_credentials
from czsl_models.output_locks import new_file
from czsl_platform.report.insights import thumbnail
from czsl_platform.report.private_paths import picture_name
from czsl_platform.report.writing import with_digest
from czsl_platform.runs.paths import RUNS
from czsl_platform.runs.records import AuditSummary

SHOWN = 200  # of each kind
WORDS = re.compile(r"\w+")


def fill_template(name: str, edit: Callable[[str], str] = without_credentials, **values: object) -> bytes:
    """`edit` changes each text before it is put in."""
    html = _environment(edit).get_template(name).render(values)
    return with_digest(html.lstrip().encode(errors="backslashreplace"))


@cache
def _environment(edit: Callable[[str], str]) -> jinja2.Environment:
    """It keeps the templates that it has compiled."""
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=lambda value: edit(value) if type(value) is str else value,  # a macro's HTML is a subclass
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals["name_of"] = picture_name
    return jinja


def write_audit(audit: AuditSummary, out: Path | None) -> Path:
    page = out or RUNS / f"audit-{'-'.join(WORDS.findall(audit.data))[:60]}.html"
    html = fill_template("audit.html.jinja", audit=audit, shown=SHOWN, thumbnail=lambda path: thumbnail(Path(path)))
    with new_file(out) if out else nullcontext():
        write_bytes(page, html)
    return page
