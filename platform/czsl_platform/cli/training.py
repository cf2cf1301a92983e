"""The commands that train: `fit`, `sweep`, `train`, `compare`, `ablate`, `reproduce`, `resume` and `refit`."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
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
from czsl_platform.cli.output import err, print_json, print_text
from czsl_platform.cli.results import print_fit, print_promise, print_summary
from czsl_platform.cli.training_flags import parse_fit_flags, parse_flags
from czsl_platform.cli.words import early_value, split_at_first_flag, wants_help
from czsl_platform.runs.folder import RunFolder, as_stored
from czsl_platform.runs.records import FitSummary, Kind
from czsl_platform.runs.trial import best_first, format_params
from czsl_platform.search.progress import TrialProgress
from czsl_platform.workflows.request import FitRequest, Request
from czsl_platform.workflows.start import resuming, start

# What each experiment's command takes first: its placeholder in the usage, and the names that it may be.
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
    """`argv` has the words after the command. Those before the first flag decide which flags there are."""
    words, _ = split_at_first_flag(argv)
    if command == "fit":
        _fit(argv)
    elif command == "resume":
        _resume(argv)
    elif command == "compare" and any(map(_is_stored, words)):
        from czsl_platform.cli import compare_saved

        compare_saved.main(argv)
    else:
        _experiment(command, argv)


def _fit(argv: list[str]) -> None:
    words, flags = split_at_first_flag(argv)
    if wants_help(argv):
        print(FIT_USAGE)  # tyro adds the flags
    elif not words and not early_value("--data", flags):
        raise InputError("name the data first: czsl fit DATA [MODEL...] [OPTIONS]")
    changes = {"data": words[0]} if words else {}
    run_request(FitRequest(named_models=tuple(words[1:]), changes=changes), flags)


def _resume(argv: list[str]) -> None:
    if wants_help(argv):
        print(RESUME_USAGE)
        return
    words, flags = split_at_first_flag(argv)
    if not words:
        raise InputError("name the run first: czsl resume RUN [OPTIONS]")
    out = early_value("--out", flags)
    storage = early_value("--storage", flags)
    with resuming(words[0], storage, Path(out) if out else None) as request:
        run_request(request, argv[1:])


def _experiment(command: Kind, argv: list[str]) -> None:
    words, _ = split_at_first_flag(argv)
    placeholder, known = SUBJECTS[command]
    takes_several = placeholder.endswith("...")
    subjects = words if takes_several else words[:1]
    if subjects:
        run_request(Request(command, " ".join(subjects)), argv[len(subjects) :])
        return
    noun = placeholder.removesuffix("...")
    usage = f"czsl {command} {placeholder} [OPTIONS], where {noun} is one of {', '.join(known)}"
    if not wants_help(argv):
        raise InputError(f"name the {noun.lower()} first: {usage}")
    print(f"usage: {usage}\n`czsl {command} {placeholder} --help` lists the options.")


def _is_stored(word: str) -> bool:
    """Whether it names a saved model, or a run in place of its model. A run's folder may be named after a model."""
    return Path(word, DESCRIPTION).is_file() or (word not in MODELS and Path(word).is_dir())


def run_request(request: Request | FitRequest, flags: list[str]) -> None:
    """Add the flags to a request, carry it out, and print the outcome."""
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

    refitted = refit_winner(RunFolder(run.resolve()), out, data, None, new_share)
    if json:
        accepted = [answer.model_dump() for answer in refitted.accepted]
        promised = {"expected": refitted.expected.model_dump(), "accepted": accepted}
        print_json({"folder": str(refitted.folder), **refitted.choices.model_dump(), **promised})
    else:
        print_promise(refitted.expected, refitted.accepted)
        print_text(f"Saved model: {refitted.folder}\n{NO_TEST}")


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
