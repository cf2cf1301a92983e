"""`czsl doctor`."""

from collections.abc import Callable
from functools import partial

import tyro

from czsl_models.errors import InputError, RunError
from czsl_platform.cli.output import out, print_json
from czsl_platform.workflows import doctor as checks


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
            out.print(line, style="" if ok else "red", soft_wrap=True)
    if json:
        print_json(findings)
    faults = [str(finding["check"]) for finding in findings if not finding["ok"]]
    if faults:
        raise RunError(f"these need repairing: {', '.join(faults)}")
