"""`czsl train MODEL`: a sweep of one trial, with nothing to search."""

from czsl_platform.cli.launch import launch, resolve
from czsl_platform.cli.options import parse_options
from czsl_platform.config import RunConfig, SweepConfig


def main(argv: list[str]) -> None:
    options, _ = parse_options(RunConfig, "train", argv)
    config = resolve(options.run)
    launch(SweepConfig(**dict(config), trials=1, top=1), {}, config.record(), options)
