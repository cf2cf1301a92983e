"""`czsl reproduce RECIPE`: a study of one row, beside the paper's figures."""

from functools import partial

from czsl_models.registry import RECIPES, find_recipe
from czsl_platform.cli.ablate import start
from czsl_platform.cli.options import first_word, parse_options
from czsl_platform.config import StudyConfig
from czsl_platform.folders.run_folder import RunFolder
from czsl_platform.studies.reproduction import compare


def main(argv: list[str], earlier: RunFolder | None = None) -> None:
    name, flags = first_word("reproduce", "RECIPE", RECIPES, argv)
    recipe = find_recipe(name)
    options, _ = parse_options(StudyConfig, f"czsl reproduce {name}", recipe.model, ["--recipe", name, *flags])
    start(options, earlier, name, {recipe.model: {}}, partial(compare, recipe, options.run.settings))
