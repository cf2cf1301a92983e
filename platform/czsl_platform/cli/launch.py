"""What `sweep` and `train` share, once their options are read. The cheapest checks come first."""

import sys
from contextlib import redirect_stdout
from typing import Any

from czsl_models.errors import InputError
from czsl_models.space import SearchSpace
from czsl_platform.cli.options import Options, Run
from czsl_platform.cli.output import err, print_json
from czsl_platform.cli.results import print_summary
from czsl_platform.config import SweepConfig
from czsl_platform.run_folder import check_free


def resolve(config: Run) -> Run:
    """Put the model's default in the place of the backbone `auto`."""
    backbone = config.model.default_backbone(config.data == "demo") if config.backbone == "auto" else config.backbone
    return config.replace({"backbone": backbone})


def launch(config: SweepConfig, space: SearchSpace, stored_config: dict[str, Any], options: Options[Any]) -> None:
    if config.out:
        check_free(config.out)
    if config.trials > 1 and not space:
        raise InputError(
            "every searched setting is fixed, so all trials would be alike. Add --search, or use `czsl train`."
        )

    from czsl_models.data.load import load_dataset

    dataset = load_dataset(config)
    states, objects = len(dataset.vocabulary.states), len(dataset.vocabulary.objects)
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    err.print(f"Data: {dataset.title}, {states} states x {objects} objects; pictures: {counts}", soft_wrap=True)
    err.print(f"Backbone: {space.get('backbone', config.backbone)}", soft_wrap=True)

    from czsl_platform.run import execute, prepare

    with prepare(config, space, dataset) as plan:
        err.print(f"Cluster: {'local' if plan.local else 'joined'}, {plan.placement}", soft_wrap=True)
        if options.dry_run:
            print_json(stored_config)
            return
        with redirect_stdout(sys.stderr):  # whatever a library prints, standard output holds only the result
            summary = execute(plan, stored_config)
    (print_json if options.json else print_summary)(summary)
