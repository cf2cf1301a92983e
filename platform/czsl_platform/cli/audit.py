"""What `czsl data audit` shows."""

from pathlib import Path

from rich import box
from rich.table import Column, Table

from czsl_models.data.findings import printable
from czsl_models.io.origins import with_origins
from czsl_platform.cli.output import out
from czsl_platform.runs.records import AuditSummary, Place

SHOWN = 20  # of each kind


def print_audit(audit: AuditSummary, page: Path) -> None:
    suspects = [
        (
            with_origins(suspect.path),
            f"{suspect.state} {suspect.object}".strip(),
            f"{suspect.suggested_state} {suspect.suggested_object}".strip(),
        )
        for suspect in audit.suspects
    ]
    copies = [(_place(copy.first), _place(copy.second), f"{copy.similarity:.3f}") for copy in audit.near_copies]
    out.print(f"{audit.data}: {audit.pictures:,} pictures", style="bold")
    _print("Labels to check, the likeliest mistakes first", ("picture", "label", "suggested"), suspects)
    _print("Near copies", ("picture", "its copy", "similarity"), copies)
    if copies:
        groups = len({copy.first.path for copy in audit.near_copies})
        across = sum(copy.first.split != copy.second.split for copy in audit.near_copies)
        out.print(f"Pictures that have copies: {groups:,}. Copies in another split than their picture: {across:,}.")
    out.print(f"Thumbnails: {page}", soft_wrap=True)


def _place(picture: Place) -> str:
    where = ", ".join(filter(None, (picture.split, picture.group)))
    return with_origins(f"{picture.path} ({where})" if where else picture.path)


def _print(title: str, header: tuple[str, ...], rows: list[tuple[str, str, str]]) -> None:
    more = "; --json lists them all" if len(rows) > SHOWN else ""
    out.print(f"{title}: {len(rows):,}{more}", soft_wrap=True)
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows[:SHOWN]:
        table.add_row(*map(printable, row))
    if rows:
        out.print(table)
