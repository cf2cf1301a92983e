"""`czsl ablate STUDY`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from czsl_models.core.settings import MODELS
from czsl_models.data.dataset import Dataset
from czsl_models.registry import STUDIES, find_study
from czsl_platform.cli.launch import Summary, launch
from czsl_platform.cli.options import Options, first_word, parse_options
from czsl_platform.cli.results import print_study
from czsl_platform.config import AblationConfig
from czsl_platform.folders.places import lasting
from czsl_platform.folders.run_folder import STUDY_FILE, RunFolder
from czsl_platform.search.proposer import Params
from czsl_platform.studies.design import Design, cross
from czsl_platform.studies.tables import Layout

if TYPE_CHECKING:
    from czsl_platform.plan import Plan


def main(argv: list[str], earlier: RunFolder | None = None) -> None:
    name, flags = first_word("ablate", "STUDY", [*STUDIES, *MODELS], argv)
    study = find_study(name)
    options, _ = parse_options(AblationConfig, f"czsl ablate {name}", study.model, flags)
    start(options, earlier, name, cross(study, options.run.vary, options.run.settings), lambda _: Layout())


def start(
    options: Options[Any],
    earlier: RunFolder | None,
    name: str,
    rows: dict[str, Params],
    layout: Callable[[Dataset], Layout],
) -> None:
    """An `--out` that holds a study is carried on, as by `czsl resume`."""
    config = options.run
    design = Design(name, rows, range(config.seed, config.seed + config.seeds))
    variants = design.variants(config.settings)

    def work(plan: "Plan") -> Summary:
        from czsl_platform.studies.run import run_study

        return run_study(plan, earlier, design, config.concurrent_trials, layout(plan.dataset))

    with ExitStack() as held:
        if not earlier and config.out and (lasting(config.out) / STUDY_FILE).is_file():
            from czsl_platform.folders.opening import earlier_run

            earlier = held.enter_context(earlier_run(str(lasting(config.out)), config.storage))
        launch(options, earlier, variants, work, print_study)
