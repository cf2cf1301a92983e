"""The table that the UI opens on: trials by their score, with the test figure and the settings that differ.

Only a filter and an order fit in MLflow's URLs. Columns need a shared view, which is a tag of the experiment.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, urlencode

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from czsl_models.core.results import DEFAULT_METRIC
from czsl_models.errors import InputError
from czsl_platform.tracking.client import opening
from czsl_platform.tracking.entries import KEY_TAG, PARENT_TAG, PROPOSED, SCORE

TAGS = ("run", "data.name", "winner", "status")  # shown if they differ
WIDTHS = {SCORE: 90, "run": 210, "status": 95}  # in pixels; the others fit their names


class Pages(NamedTuple):
    """Paths in the UI."""

    table: str
    parent: str | None


def save_view(uri: str, experiment: str | None, key: str | None) -> Pages:
    """A view of the trials of the run with this key, or else of an experiment: by default the latest run's."""
    with opening(uri):
        client = MlflowClient(uri)
        experiment_ids = {stored.name: stored.experiment_id for stored in client.search_experiments()}
    if experiment is not None and experiment not in experiment_ids:
        names = ", ".join(map(repr, experiment_ids))
        raise InputError(f"there is no experiment {experiment!r}. The store has {names}.")
    searched = [experiment_ids[experiment]] if experiment else list(experiment_ids.values())

    def latest_run(condition: str) -> Run | None:
        runs = client.search_runs(searched, condition, max_results=1)
        return runs[0] if runs else None

    parent = latest_run(f"tags.`{KEY_TAG}` = '{key}'") if key else None
    if key is not None and not parent:
        logging.getLogger(__name__).warning("MLflow has no record of this run here, so the other runs are shown")
    czsl_run = parent or latest_run(f"tags.`{KEY_TAG}` LIKE '%'")
    latest = czsl_run or latest_run("")
    experiment_id = latest.info.experiment_id if latest else searched[0]

    # In any order but that of time, the UI does not fold trials away under their parents.
    search = f"tags.{PARENT_TAG} = '{parent.info.run_id}'" if parent else ""
    query = {"searchFilter": search, "orderByKey": f"metrics.`{SCORE}`", "orderByAsc": "false"}
    shown = list(client.search_runs([experiment_id], search))
    widths = _columns([parent, *shown] if parent else shown)
    view = query | {"orderByAsc": False, "selectedColumns": [*widths], "columnOrder": [*widths], "columnWidths": widths}
    name = f"czsl-{parent.info.run_id}" if parent else "czsl"
    # Someone else's experiment, or a store that is read-only, gets the filter and the order alone.
    if czsl_run:
        with suppress(MlflowException):
            client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{name}", json.dumps(view))
            query = {"viewStateShareKey": name}
    runs = f"/#/experiments/{experiment_id}/runs"
    mode = "workflowType=machine_learning"  # the other mode shows no runs
    table = f"{runs}?{mode}&{urlencode(query, quote_via=quote)}"
    return Pages(table, f"{runs}/{parent.info.run_id}?{mode}" if parent else None)


def _columns(runs: Sequence[Run]) -> dict[str, int]:
    """The columns to show, each with its width."""
    params_by_run = {run.info.run_id: run.data.params for run in runs}
    trials = [run.data for run in runs if PARENT_TAG in run.data.tags]
    tested = sorted({f"test/{run.data.params.get('metric', DEFAULT_METRIC)}" for run in runs})
    settings = _differing([trial.params for trial in trials])
    for trial in trials:  # add the settings that a run varies, even if it has only one trial so far
        settings |= trial.params.keys() - params_by_run.get(trial.tags[PARENT_TAG], trial.params).keys()
    final = {name.removeprefix(PROPOSED) for name in settings}
    not_always_final = {name for name in final if any(name not in trial.params for trial in trials)}
    proposed = {PROPOSED + name for name in not_always_final} & settings
    tags = sorted(_differing([trial.tags for trial in trials]).intersection(TAGS), key=TAGS.index)
    names = {"metrics": [SCORE, *tested], "tags": tags, "params": [*sorted(final), *sorted(proposed)]}
    return {f"{kind}.`{name}`": WIDTHS.get(name, 7 * len(name) + 30) for kind in names for name in names[kind]}


def _differing(rows: Sequence[Mapping[str, str]]) -> set[str]:
    """The names that have more than one value among the rows."""
    names = set().union(*rows)
    return {name for name in names if len({row[name] for row in rows if name in row}) > 1}
