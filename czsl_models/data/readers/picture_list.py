"""A table of pictures to label: only its column of paths is read."""

from pathlib import Path

from czsl_models.data.findings import Findings, printable
from czsl_models.data.readers.columns import PathColumn
from czsl_models.data.readers.discovery import split_of_table
from czsl_models.data.readers.locate import Search, locate
from czsl_models.data.readers.records import BAD_ROWS
from czsl_models.data.readers.tables import read_table
from czsl_models.data.splits.export import FORMAT_COLUMN, unescape
from czsl_models.errors import InputError
from czsl_models.io.files import cache_root
from czsl_models.io.origins import with_origins

SHOWN = 10


def read_picture_list(path: Path, columns: PathColumn, findings: Findings) -> list[tuple[str, Path]]:
    """Each row's picture, in the table's order: its name as the table writes it, and its file."""
    name = printable(with_origins(str(path)))
    try:
        records = read_table(path, columns, findings).records
        cells = [unescape(each["path"]) if each.get(FORMAT_COLUMN) else each["path"] for _, each in records]
        files = locate(cells, Search(path.parent.resolve(), columns.pictures_in, likely=split_of_table(path)), findings)
    except (InputError, OSError) as error:
        raise InputError(f"{name}: {with_origins(str(getattr(error, 'strerror', None) or error))}") from None
    for record in records:
        if not record.cells["path"]:
            findings.faults.add(BAD_ROWS, f"{record.place}: the path is empty")
    if findings.faults or not records:
        raise InputError(f"{name}: " + ("\n".join(findings.faults.paragraphs(SHOWN)) or "it lists no picture"))
    embedded = str(cache_root() / "embedded")  # where the pictures inside a Parquet file are put
    return [
        (f"{name}, {record.place}" if cell.startswith(embedded) else cell, file)
        for record, cell, file in zip(records, cells, files, strict=True)
    ]
