"""An audit as a page of thumbnails."""

import re
from pathlib import Path

from czsl_models.io.files import write_bytes
from czsl_platform.report.insights import thumbnail
from czsl_platform.report.templates import fill_template
from czsl_platform.runs.audit import Audit
from czsl_platform.runs.places import RUNS

SHOWN = 200  # of each kind
WORDS = re.compile(r"\w+")


def write_audit(audit: Audit, page: Path | None) -> Path:
    page = page or RUNS / f"audit-{'-'.join(WORDS.findall(audit.data))[:60]}.html"
    html = fill_template("audit.html.jinja", audit=audit, shown=SHOWN, thumbnail=lambda path: thumbnail(Path(path)))
    write_bytes(page, html)
    return page
