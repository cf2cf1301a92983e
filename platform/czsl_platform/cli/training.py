"""The commands that train: `fit`, `sweep`, `train`, `compare`, `ablate`, `reproduce` and `resume`."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from itertools import takewhile
from pathlib import Path

from czsl_models.core.model_config import MODELS
from czsl_models.errors import InputError
from czsl_models.registry import RECIPES, STUDIES
from czsl_platform.cli.live import LiveTable
from czsl_platform.cli.options import early_value, parse_flags
from czsl_platform.cli.output import print_json
from czsl_platform.cli.results import print_study, print_sweep
from czsl_platform.runs.folder import as_stored
from czsl_platform.runs.records import StudySummary
from czsl_platform.workflows.launch import launch
from czsl_platform.workflows.request import SHORT_LIST, Command, Request, resuming

SUBJECTS: dict[Command, tuple[str, Iterable[str]]] = {
    "sweep": ("MODEL", MODELS),
    "train": ("MODEL", MODELS),
    "compare": ("MODEL...", MODELS),
    "ablate": ("STUDY", [*STUDIES, *MODELS]),
    "reproduce": ("RECIPE...", RECIPES),
}
FIT_USAGE = f"""usage: czsl fit DATA [MODEL...] [OPTIONS]

Compare some models over folds, and train the chosen one on every picture. List them the cheapest first; by default they
are {", ".join(SHORT_LIST)}.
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


def main(command: Command, argv: list[str]) -> None:
    """The first word decides which options there are."""
    role, known = SUBJECTS[command]
    usage = f"czsl {command} {role} [OPTIONS], where {role.rstrip('.')} is one of {', '.join(known)}"
    if argv[:1] in (["-h"], ["--help"]):
        print(f"usage: {usage}\n`czsl {command} {role} --help` lists the options.")
    elif not argv or argv[0].startswith("-"):
        raise InputError(f"name the {role.rstrip('.').lower()} first: {usage}")
    else:
        subjects = list(takewhile(lambda word: not word.startswith("-"), argv)) if role.endswith("...") else argv[:1]
        run(Request(command, " ".join(subjects)), argv[len(subjects) :])


def fit(argv: list[str]) -> None:
    words = list(takewhile(lambda word: not word.startswith("-"), argv))
    flags = argv[len(words) :]
    if {"-h", "--help"} & set(flags):
        print(FIT_USAGE)
    elif not words and not early_value("--data", flags):
        raise InputError("name the data first: czsl fit DATA [MODEL...] [OPTIONS]")
    run(Request("fit", " ".join(words[1:] or SHORT_LIST), {"data": words[0]} if words else {}), flags)


def resume(argv: list[str]) -> None:
    if {"-h", "--help"} & set(argv):
        print(RESUME_USAGE)
    elif not argv or argv[0].startswith("-"):
        raise InputError("name the run first: czsl resume RUN [OPTIONS]")
    else:
        folder, *flags = argv
        out = early_value("--out", flags)
        with resuming(folder, early_value("--storage", flags), Path(out) if out else None) as request:
            run(request, flags)


def run(request: Request, flags: list[str]) -> None:
    request, as_json = parse_flags(request, flags)
    # Whatever a model or a library prints, JSON stands alone on standard output.
    with redirect_stdout(sys.stderr if as_json or request.dry_run else sys.stdout):
        config, summary = launch(request, LiveTable)
    if summary is None:
        print_json(config.record())
    elif as_json:
        print_json(as_stored(summary))
    elif isinstance(summary, StudySummary):
        print_study(summary)
    else:
        print_sweep(summary)
