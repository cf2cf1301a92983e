"""What the commands that train share, once their options are read. The cheapest checks come first."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Dataset
from czsl_platform.cli.options import Options
from czsl_platform.cli.output import err, print_json
from czsl_platform.config import RunConfig
from czsl_platform.folders.places import check_free
from czsl_platform.folders.run_folder import RunFolder

if TYPE_CHECKING:
    from czsl_platform.plan import Plan

Summary = dict[str, Any]


def launch(
    options: Options[Any],
    earlier: RunFolder | None,
    variants: list[Settings],
    work: "Callable[[Plan], Summary]",
    show: Callable[[Summary], None],
) -> None:
    """`earlier` is the run to carry on, which this process holds."""
    config = options.run
    if config.out and not earlier:
        check_free(config.out)

    from czsl_platform.services import Services

    with Services(config) as services:
        dataset = _checked_data(config, earlier)
        err.print(f"Backbone: {', '.join(dict.fromkeys(settings.backbone for settings in variants))}", soft_wrap=True)

        from czsl_platform.folders.identity import check_same, identity
        from czsl_platform.plan import make_plan

        plan = make_plan(config, variants, dataset, services)
        err.print(f"Cluster: {'local' if services.local else 'joined'}, {plan.placement}", soft_wrap=True)
        if options.dry_run:
            if earlier:
                check_same(earlier, identity(plan), plan)
            print_json(config.record())
            return
        with redirect_stdout(sys.stderr):  # whatever a library prints, standard output holds only the result
            summary = work(plan)
    (print_json if options.json else show)(summary)


def _checked_data(config: RunConfig, earlier: RunFolder | None) -> Dataset:
    from czsl_models.data.load import load_dataset
    from czsl_platform.folders.kept_data import find_data

    dataset = find_data(config, earlier) if earlier else load_dataset(config)
    states, objects = len(dataset.vocabulary.states), len(dataset.vocabulary.objects)
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    err.print(f"Data: {dataset.title}, {states} states x {objects} objects; pictures: {counts}", soft_wrap=True)
    return dataset
