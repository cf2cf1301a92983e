"""Where a request goes to its workflow. This is the one place that tells a fit from an experiment."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from czsl_platform.runs.records import FitSummary, Summary
from czsl_platform.workflows.request import FitRequest, Request


class Ended(NamedTuple):
    config: dict[str, Any]  # as the run records it
    summary: Summary | FitSummary | None  # a dry run has none


def start(request: Request | FitRequest) -> Ended:
    """Do what is asked. The workflows import torch and MLflow, so the settings are checked first."""
    if isinstance(request, FitRequest):
        asked = request.resolve()
        from czsl_platform.workflows.fit import fit
        from czsl_platform.workflows.fit_setup import plan_fit

        with plan_fit(request, asked) as plan:
            return Ended(plan.spec.record(), None if request.dry_run else fit(plan))
    config = request.resolve()
    request.spec(config).variants()  # which refuses a wrong row
    from czsl_platform.workflows.launch import launch

    spec, summary = launch(request, config)
    return Ended(spec.record(), summary)


@contextmanager
def resuming(run: str, storage: str | None, out: Path | None) -> Iterator[Request | FitRequest]:
    """The request that began a run, which is locked until the block ends."""
    from czsl_platform.runs.opening import earlier_run  # it imports torch and pyarrow

    with earlier_run(run, storage, out) as folder:
        spec = folder.spec()
        if spec.kind == "fit":
            yield FitRequest(tuple(spec.rows), earlier=folder)
        else:
            yield Request(spec.kind, spec.subject, earlier=folder)
