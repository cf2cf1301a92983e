"""`czsl train MODEL`: a sweep of one trial, with nothing to search."""

from czsl_models.core.settings import MODELS
from czsl_platform.cli.options import first_word, parse_options
from czsl_platform.cli.sweep import start
from czsl_platform.config import RunConfig
from czsl_platform.folders.run_folder import RunFolder
from czsl_platform.search.proposer import Limits


def main(argv: list[str], earlier: RunFolder | None = None) -> None:
    model, flags = first_word("train", "MODEL", MODELS, argv)
    options, _ = parse_options(RunConfig, f"czsl train {model}", model, flags)
    start(options, earlier, {}, Limits(trials=1), top=1)
