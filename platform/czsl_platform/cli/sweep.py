"""`czsl sweep MODEL`."""

from collections.abc import Callable
from typing import Any

from czsl_models.space import SearchSpace
from czsl_platform.cli.launch import launch, resolve
from czsl_platform.cli.options import parse_options
from czsl_platform.config import SweepConfig
from czsl_platform.search.space import as_texts, resolve_space


def main(argv: list[str], search_space: Callable[[Any], SearchSpace] | None = None) -> None:
    options, given = parse_options(SweepConfig, "sweep", argv)
    config = resolve(options.run)
    base = search_space(config.model) if search_space else config.model.search_space()
    space = resolve_space(config.settings, base, given, config.search)
    config = config.replace({"search": as_texts(space)})
    launch(config, space, config.record(), options)
