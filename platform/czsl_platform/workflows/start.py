"""Where a request goes to its workflow. This is the one place that tells a fit from an experiment."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from czsl_platform.runs.records import FitSummary, Summary
from czsl_platform.workflows.request import FitRequest, Request, study_in


class RunOutcome(NamedTuple):
    config: dict[str, Any]  # as the run records it
    summary: Summary | FitSummary | None  # a dry run has none


def start(request: Request | FitRequest) -> RunOutcome:
    """Check a request and, unless it is a dry run, carry it out."""
    if isinstance(request, FitRequest):
        return _start_fit(request)
    return _start_experiment(request)


# The workflows import torch and MLflow, which takes seconds. So wrong settings are refused before those imports.


def _start_fit(request: FitRequest) -> RunOutcome:
    spec = request.resolve()

    from czsl_platform.workflows.fit.plan import plan_fit
    from czsl_platform.workflows.fit.run import fit

    with plan_fit(request, spec) as plan:
        summary = None if request.dry_run else fit(plan)
        return RunOutcome(plan.spec.record(), summary)


def _start_experiment(request: Request) -> RunOutcome:
    config = request.resolve()
    spec = request.spec(config)
    variants = spec.variants()  # which refuses a row that cannot be trained

    from czsl_platform.workflows.experiment.plan import plan_experiment
    from czsl_platform.workflows.experiment.study import ablate, compare, reproduce
    from czsl_platform.workflows.experiment.sweep import sweep

    workflows = {"train": sweep, "sweep": sweep, "compare": compare, "ablate": ablate, "reproduce": reproduce}
    with plan_experiment(request, spec, variants, study_in(config)) as plan:
        summary = None if request.dry_run else workflows[spec.kind](plan)
        return RunOutcome(spec.record(), summary)


@contextmanager
def resuming(run: str, storage: str | None, out: Path | None) -> Iterator[Request | FitRequest]:
    """The request that began a run. The run is locked until the block ends.

    Args:
        run: Its folder on this machine, or its URI in a storage.
        storage: A storage to use in place of the run's own.
        out: Where on this machine the copy of a stored run goes.
    """
    from czsl_platform.runs.opening import earlier_run  # it imports torch and pyarrow

    with earlier_run(run, storage, out) as folder:
        spec = folder.spec()
        if spec.kind == "fit":
            yield FitRequest(tuple(spec.rows), earlier=folder)
        else:
            yield Request(spec.kind, spec.subject, earlier=folder)
