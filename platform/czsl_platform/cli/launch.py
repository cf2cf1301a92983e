"""What the commands that train share, once their options are read. The cheapest checks come first."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from czsl_models.data.dataset import Dataset
from czsl_models.settings import Settings
from czsl_platform.cli.options import Options
from czsl_platform.cli.output import err, print_json
from czsl_platform.config import RunConfig

if TYPE_CHECKING:
    from czsl_platform.plan import Plan

Summary = dict[str, Any]


def checked_data(config: RunConfig) -> Dataset:
    from czsl_models.data.load import load_dataset

    dataset = load_dataset(config)
    states, objects = len(dataset.vocabulary.states), len(dataset.vocabulary.objects)
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    err.print(f"Data: {dataset.title}, {states} states x {objects} objects; pictures: {counts}", soft_wrap=True)
    return dataset


def launch(
    options: Options[Any],
    variants: list[Settings],
    dataset: Dataset,
    work: "Callable[[Plan], Summary]",
    show: Callable[[Summary], None],
) -> None:
    err.print(f"Backbone: {', '.join(dict.fromkeys(settings.backbone for settings in variants))}", soft_wrap=True)

    from czsl_platform.plan import prepare

    with prepare(options.run, variants, dataset) as plan:
        err.print(f"Cluster: {'local' if plan.local else 'joined'}, {plan.placement}", soft_wrap=True)
        if options.dry_run:
            print_json(options.run.record())
            return
        with redirect_stdout(sys.stderr):  # whatever a library prints, standard output holds only the result
            summary = work(plan)
    (print_json if options.json else show)(summary)
