"""The commands that train: `fit`, `sweep`, `train`, `compare`, `ablate`, `reproduce`, `resume` and `refit`."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Literal, Self

import tyro
from rich import box
from rich.live import Live
from rich.table import Table

from czsl_models.core.model_config import MODELS
from czsl_models.core.results import NO_TEST
from czsl_models.errors import InputError
from czsl_models.registry import FIT_MODELS, GPU_FIT_MODELS, RECIPES, STUDIES
from czsl_models.saved.files import DESCRIPTION
from czsl_platform.cli.output import err, print_json
from czsl_platform.cli.output import out as screen
from czsl_platform.cli.results import print_fit, print_promise, print_summary
from czsl_platform.cli.training_flags import early_value, parse_fit_flags, parse_flags
from czsl_platform.runs.folder import RunFolder, as_stored
from czsl_platform.runs.records import FitSummary, Kind
from czsl_platform.runs.trial import best_first, format_params
from czsl_platform.search.progress import TrialProgress
from czsl_platform.workflows.request import FitRequest, Request
from czsl_platform.workflows.start import resuming, start

SUBJECTS: dict[Kind, tuple[str, Iterable[str]]] = {
    "sweep": ("MODEL", MODELS),
    "train": ("MODEL", MODELS),
    "compare": ("MODEL...", MODELS),
    "ablate": ("STUDY", [*STUDIES, *MODELS]),
    "reproduce": ("RECIPE...", RECIPES),
}
FIT_USAGE = f"""Test some models on folds of your pictures, and train the chosen one on all of them.

List the models in the order that you prefer. By default they are {" and ".join(FIT_MODELS)}, and also
{" and ".join(GPU_FIT_MODELS)} where there is a GPU. `czsl fit DATA MODEL --help` adds that model's settings.
"""
RESUME_USAGE = """usage: czsl resume RUN [OPTIONS]

Finish any run. RUN is its folder, on this machine or in its --storage.

  --trials N       extend a search to N trials in all
  --seeds N        extend a study to N seeds in all
  --data DATA      where the same data is now
  --out FOLDER     where the copy of a stored run goes on this machine
  --storage URI    another storage for a run on this machine, or none
  --in-process     carry on in this process, with one worker and no Ray

It takes the other options of the command that began the run, and refuses those that would change its results."""

MOST_ROWS = 12
STYLES = {"running": "cyan", "stopped": "dim", "diverged": "red", "failed": "red", "interrupted": "yellow"}


def main(command: Kind | Literal["fit", "resume"], argv: list[str]) -> None:
    """The words before the first flag decide which options there are."""
    words = list(takewhile(lambda word: not word.startswith("-"), argv))
    flags, wants_help = argv[len(words) :], bool({"-h", "--help"} & set(argv))
    if command == "fit":
        if wants_help:
            print(FIT_USAGE)
        elif not words and not early_value("--data", flags):
            raise InputError("name the data first: czsl fit DATA [MODEL...] [OPTIONS]")
        run_request(FitRequest(tuple(words[1:]), changes={"data": words[0]} if words else {}), flags)
    elif command == "resume":
        if wants_help:
            print(RESUME_USAGE)
        elif not words:
            raise InputError("name the run first: czsl resume RUN [OPTIONS]")
        else:
            out = early_value("--out", flags)
            with resuming(words[0], early_value("--storage", flags), Path(out) if out else None) as request:
                run_request(request, argv[1:])
    elif command == "compare" and any(map(_is_stored, words)):
        from czsl_platform.cli import compare_saved

        compare_saved.main(argv)
    else:
        role, known = SUBJECTS[command]
        usage = f"czsl {command} {role} [OPTIONS], where {role.rstrip('.')} is one of {', '.join(known)}"
        if subjects := words if role.endswith("...") else words[:1]:
            run_request(Request(command, " ".join(subjects)), argv[len(subjects) :])
        elif wants_help:
            print(f"usage: {usage}\n`czsl {command} {role} --help` lists the options.")
        else:
            raise InputError(f"name the {role.rstrip('.').lower()} first: {usage}")


def _is_stored(word: str) -> bool:
    """Whether it names a saved model, or a run in place of its model. A run's folder may be named after a model."""
    return Path(word, DESCRIPTION).is_file() or (word not in MODELS and Path(word).is_dir())


def run_request(request: Request | FitRequest, flags: list[str]) -> None:
    if isinstance(request, FitRequest):
        request, as_json = parse_fit_flags(request, flags)
    else:
        request, as_json = parse_flags(replace(request, progress=LiveTable), flags)
    # Whatever a model or a library prints, JSON stands alone on standard output.
    with redirect_stdout(sys.stderr if as_json or request.dry_run else sys.stdout):
        config, summary = start(request)
    if summary is None:
        print_json(config)
    elif as_json:
        print_json(as_stored(summary))
    elif isinstance(summary, FitSummary):
        print_fit(summary)
    else:
        print_summary(summary)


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
    from czsl_platform.workflows.fit.refit import refit_winner

    done = refit_winner(RunFolder(run.resolve()), out, data, None, new_share)
    if json:
        accepted = [answer.model_dump() for answer in done.accepted]
        promised = {"expected": done.expected.model_dump(), "accepted": accepted}
        print_json({"folder": str(done.folder), **done.choices.model_dump(), **promised})
    else:
        print_promise(done.expected, done.accepted)
        screen.print(f"Saved model: {done.folder}\n{NO_TEST}", soft_wrap=True)


class LiveTable(TrialProgress):
    """It logs lines instead if there is no terminal, or with `--in-process`, where a debugger may need the terminal."""

    _live: Live | None = None

    def __enter__(self) -> Self:
        if err.is_terminal and not self.spec.in_process:
            live = Live(get_renderable=self.render, console=err, refresh_per_second=1, redirect_stdout=False)
            self._live = self.enter_context(live)
        return super().__enter__()

    def show_event(self, line: str) -> None:
        if not self._live:
            super().show_event(line)

    def render(self) -> Table:
        trials = list(self.trials.values())
        ended = sum(trial.status != "running" for trial in trials)
        caption = f"{ended} of {self.count} trials ended, {self.times()}"
        table = Table(title=self.title, caption=caption, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        for header in ("trial", "status", "epoch", "steps", self.metric_name):
            table.add_column(header, no_wrap=True)
        table.add_column("settings")
        # In a long search, the running trials and the best of the rest.
        shown = sorted(best_first(trials), key=lambda trial: trial.status != "running")[:MOST_ROWS]
        for trial in sorted(shown, key=lambda trial: trial.id):
            table.add_row(
                str(trial.id),
                trial.status,
                f"{len(trial.history)}/{trial.planned_epochs}",
                f"{trial.progress:.0%}",
                "" if trial.score is None else f"{trial.score:.1f}",
                format_params(trial.params),
                style=STYLES.get(trial.status),
            )
        return table
