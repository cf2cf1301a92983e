"""`czsl sweep MODEL`."""

from collections.abc import Callable
from typing import Any

from czsl_models.space import SearchSpace
from czsl_platform.cli.launch import launch, resolve
from czsl_platform.cli.options import parse_options
from czsl_platform.config import SweepConfig
from czsl_platform.search.space import as_texts, name_of, resolve_space


def main(argv: list[str], search_space: Callable[[Any], SearchSpace] | None = None) -> None:
    options, given = parse_options(SweepConfig, "sweep", argv)
    config = resolve(options.run)
    base = search_space(config.model) if search_space else config.model.search_space()
    texts = config.search
    if "search" not in given.by_flag:  # flags beat a file's search: they fix a setting, or make it idle
        idle = type(config.model)().search_space().keys() - config.model.search_space().keys()
        texts = tuple(text for text in texts if name_of(text) not in given.by_flag | idle)
    space = resolve_space(config.settings, base, given.in_file | given.by_flag, texts)
    config = config.replace({"search": as_texts(space)})
    launch(config, space, config.record(), options)
