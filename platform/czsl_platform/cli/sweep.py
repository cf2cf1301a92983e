"""`czsl sweep MODEL`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from czsl_models.core.settings import MODELS
from czsl_models.core.space import SearchSpace
from czsl_models.errors import InputError
from czsl_platform.cli.launch import Summary, launch
from czsl_platform.cli.options import Options, first_word, parse_options
from czsl_platform.cli.results import print_summary
from czsl_platform.config import SweepConfig
from czsl_platform.folders.run_folder import RunFolder
from czsl_platform.search.proposer import Limits
from czsl_platform.search.space import as_texts, corner_settings, name_of, resolve_space

if TYPE_CHECKING:
    from czsl_platform.plan import Plan


def main(
    argv: list[str], earlier: RunFolder | None = None, search_space: Callable[[Any], SearchSpace] | None = None
) -> None:
    model, flags = first_word("sweep", "MODEL", MODELS, argv)
    options, given = parse_options(SweepConfig, f"czsl sweep {model}", model, flags)
    config = options.run
    base = search_space(config.model) if search_space else config.model.search_space()
    texts = config.search
    if "search" not in given.by_flag:  # flags beat a file's search: they fix a setting, or make it idle
        idle = type(config.model)().search_space().keys() - config.model.search_space().keys()
        texts = tuple(text for text in texts if name_of(text) not in given.by_flag | idle)
    space = resolve_space(config.settings, base, given.in_file | given.by_flag, texts)
    if config.trials > 1 and not space:
        raise InputError("nothing is left to search, so all trials would be alike. Add --search, or use `czsl train`.")
    grace = config.grace_epochs or max(config.epochs // 5, 1)
    limits = Limits(config.trials, config.concurrent_trials, grace, config.time_budget)
    start(replace(options, run=config.replace({"search": as_texts(space)})), earlier, space, limits, config.top)


def start(options: Options[Any], earlier: RunFolder | None, space: SearchSpace, limits: Limits, top: int) -> None:
    def work(plan: "Plan") -> Summary:
        from czsl_platform.sweep import sweep

        return sweep(plan, earlier, space, limits, top)

    launch(options, earlier, list(corner_settings(options.run.settings, space)), work, print_summary)
