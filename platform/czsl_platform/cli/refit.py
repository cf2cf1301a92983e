"""`czsl refit RUN`."""

from pathlib import Path

import tyro

from czsl_models.core.results import NO_TEST
from czsl_platform.cli.output import out as screen
from czsl_platform.cli.output import print_json
from czsl_platform.runs.folder import RunFolder


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def refit(run: Path, /, out: Path | None = None, data: str | None = None, json: bool = False) -> None:
    """Train a run's winner again on every picture, with the epochs, bias and temperature that validation chose.

    Args:
        run: The folder of a finished sweep or training.
        out: A new folder for the model. None is RUN/refit.
        data: Where the run's data is, if it has moved.
        json: Print the model's folder and those choices as JSON.
    """
    from czsl_platform.workflows.refit import refit_winner

    saved, choices = refit_winner(RunFolder(run.resolve()), out, data, None)
    if json:
        print_json({"folder": str(saved), **choices.model_dump()})
    else:
        screen.print(f"Saved model: {saved}\n{NO_TEST} The run's figures are those of its winner.", soft_wrap=True)
