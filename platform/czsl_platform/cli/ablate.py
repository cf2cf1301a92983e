"""`czsl ablate STUDY`."""

from collections.abc import Callable
from typing import Any

from czsl_models.data.dataset import Dataset
from czsl_models.library import STUDIES, find_study
from czsl_models.settings import MODELS
from czsl_platform.cli.launch import checked_data, launch
from czsl_platform.cli.options import Options, first_word, parse_options
from czsl_platform.cli.results import print_study
from czsl_platform.config import AblationConfig
from czsl_platform.run_folder import check_free, is_study
from czsl_platform.search.proposer import Params
from czsl_platform.studies.design import Design, cross
from czsl_platform.studies.tables import Layout


def main(argv: list[str]) -> None:
    name, flags = first_word("ablate", "STUDY", [*STUDIES, *MODELS], argv)
    study = find_study(name)
    options, _ = parse_options(AblationConfig, f"czsl ablate {name}", study.model, flags)
    start(options, name, cross(study, options.run.vary, options.run.settings), lambda _: Layout())


def start(options: Options[Any], name: str, rows: dict[str, Params], layout: Callable[[Dataset], Layout]) -> None:
    config = options.run
    design = Design(name, rows, range(config.seed, config.seed + config.seeds))
    variants = design.variants(config.settings)
    if config.out and not is_study(config.out):
        check_free(config.out)
    dataset = checked_data(config)

    from czsl_platform.studies.run import run_study

    launch(
        options,
        variants,
        dataset,
        lambda plan: run_study(plan, design, config.concurrent_trials, layout(dataset)),
        print_study,
    )
