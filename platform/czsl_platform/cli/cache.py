"""`czsl cache`."""

from typing import Annotated, Literal

import tyro
from rich import box, filesize
from rich.table import Table

from czsl_models.data import cache as files
from czsl_models.data.findings import printable
from czsl_models.data.store import usage
from czsl_models.io.files import cache_root
from czsl_platform.cli.output import out, print_json


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def cache(
    action: Literal["show", "clear"] = "show", /, *, as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
) -> None:
    """Show what the cache holds, or clear all that czsl can compute again and no running command needs.

    Args:
        action: What to do.
        as_json: Print JSON.
    """
    limit = files.limit()
    freed = files.trim(0) if action == "clear" else 0
    computed = usage()
    data = files.data_folders()
    if as_json:
        print_json(
            {
                "folder": str(cache_root()),
                "limit": int(limit),
                "bytes": sum(computed.values()),
                "freed": freed,
                "computed": [
                    {"backbone": name, "kind": kind, "bytes": size} for (name, kind), size in computed.items()
                ],
                "data": data,
            }
        )
        return
    if action == "clear":
        rest = " The rest is in use, or cannot be removed." if computed else ""
        out.print(f"Freed {_size(freed)}.{rest}")
    out.print(
        printable(f"{cache_root()} holds {_size(sum(computed.values()))} of at most {_size(limit)}."), soft_wrap=True
    )
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("backbone", "kind", "size"):
        table.add_column(heading, overflow="fold", justify="right" if heading == "size" else "left")
    for (backbone, kind), size in computed.items():
        table.add_row(printable(backbone) or "any", kind, _size(size))
    if computed:
        out.print(table)
    if data:
        listed = ", ".join(f"{name}/ ({_size(size)})" for name, size in data.items())
        out.print(f"It also has copies of data, which czsl never removes: {listed}.", soft_wrap=True)


def _size(size: float) -> str:
    return filesize.decimal(int(size))
