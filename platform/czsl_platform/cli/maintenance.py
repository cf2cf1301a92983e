"""The commands that look after an installation: `cache` and `doctor`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import tyro
from rich import box, filesize
from rich.table import Table

from czsl_models.data import cache as cache_files
from czsl_models.data.findings import printable
from czsl_models.errors import InputError, RunError
from czsl_models.io.files import cache_root
from czsl_platform.cli.output import out, print_json, print_text
from czsl_platform.workflows import doctor as checks


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def cache(
    action: Literal["show", "clear"] = "show", /, *, as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
) -> None:
    """Show what the cache holds, or clear all that czsl can compute again and no running command needs.

    Args:
        action: What to do.
        as_json: Print JSON.
    """
    from czsl_models.data.store import usage  # `czsl doctor` must start even if a library is broken

    limit = cache_files.limit()
    freed = cache_files.trim(0) if action == "clear" else 0
    computed = usage()
    data = cache_files.data_folders()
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
    print_text(printable(f"{cache_root()} holds {_size(sum(computed.values()))} of at most {_size(limit)}."))
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("backbone", "kind", "size"):
        table.add_column(heading, overflow="fold", justify="right" if heading == "size" else "left")
    for (backbone, kind), size in computed.items():
        table.add_row(printable(backbone) or "any", kind, _size(size))
    if computed:
        out.print(table)
    if data:
        listed = ", ".join(f"{name}/ ({_size(size)})" for name, size in data.items())
        print_text(f"It also has copies of data, which czsl never removes: {listed}.")


def _size(size: float) -> str:
    return filesize.decimal(int(size))


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def doctor(
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    backbone: str = "ViT-B/32",
    json: bool = False,
) -> None:
    """Check all that a run needs but its data, and say how to repair what is wrong.

    Args:
        address: The Ray cluster. None is RAY_ADDRESS if that is set, and otherwise a private local cluster.
        storage: Where runs are to be kept, such as s3://BUCKET/runs.
        tracking_uri: The MLflow store. None is MLFLOW_TRACKING_URI, or else runs/mlflow.db.
        backbone: The weights to load, which are downloaded if need be.
        json: Print the findings as JSON.
    """
    steps: dict[str, Callable[[], str]] = {
        "versions": checks.check_versions,
        "devices": checks.check_devices,
        "cluster": partial(checks.check_cluster, address, storage),
        "storage": partial(checks.check_storage, storage),
        "tracking": partial(checks.check_tracking, tracking_uri),
        "weights": partial(checks.check_weights, backbone),
    }
    findings = []
    for name, step in steps.items():
        try:
            detail = step()
            ok = True
        except Exception as error:  # on a broken machine it could be anything, and the other checks should still run
            detail = str(error) if isinstance(error, InputError) else repr(error)
            ok = False
        findings.append({"check": name, "ok": ok, "detail": detail})
        if not json:
            line = f"{'ok' if ok else 'FAULT':6}{name:10}" + detail.replace("\n", "\n" + " " * 16)
            print_text(line, style="" if ok else "red")
    if json:
        print_json(findings)
    faults = [str(finding["check"]) for finding in findings if not finding["ok"]]
    if faults:
        raise RunError(f"these need repairing: {', '.join(faults)}")
