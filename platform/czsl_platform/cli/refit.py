"""`czsl refit RUN`."""

from pathlib import Path

import tyro

from czsl_models.core.results import NO_TEST
from czsl_platform.cli.output import out as screen
from czsl_platform.cli.output import print_json
from czsl_platform.cli.results import print_promise
from czsl_platform.runs.folder import RunFolder


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def refit(
    run: Path, /, out: Path | None = None, data: str | None = None, new_share: float | None = None, json: bool = False
) -> None:
    """Train a run's model again on every picture, with a prior and thresholds from folds of pictures.

    Args:
        run: The folder of a finished sweep, training or fit.
        out: A new folder for the model. None is RUN/refit.
        data: Where the run's data is, if it has moved.
        new_share: The share of later pictures that will show a pair which the data lacks. None estimates it.
        json: Print the model's folder, its settings and what to expect of it as JSON.
    """
    from czsl_platform.workflows.refit import refit_winner

    done = refit_winner(RunFolder(run.resolve()), out, data, None, new_share)
    if json:
        accepted = [answer.model_dump() for answer in done.accepted]
        promised = {"expected": done.expected.model_dump(), "accepted": accepted}
        print_json({"folder": str(done.folder), **done.choices.model_dump(), **promised})
    else:
        print_promise(done.expected, done.accepted)
        screen.print(f"Saved model: {done.folder}\n{NO_TEST}", soft_wrap=True)
