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
        from czsl_platform.workflows.fit.plan import plan_fit
        from czsl_platform.workflows.fit.run import fit

        with plan_fit(request, asked) as plan:
            return Ended(plan.spec.record(), None if request.dry_run else fit(plan))
    config = request.resolve()
    request.spec(config).variants()  # which refuses a wrong row
    from czsl_platform.workflows.experiment.plan import plan_experiment
    from czsl_platform.workflows.experiment.study import ablate, compare, reproduce
    from czsl_platform.workflows.experiment.sweep import sweep

    workflows = {"train": sweep, "sweep": sweep, "compare": compare, "ablate": ablate, "reproduce": reproduce}
    with plan_experiment(request, config) as experiment:
        return Ended(experiment.spec.record(), None if request.dry_run else workflows[request.kind](experiment))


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
