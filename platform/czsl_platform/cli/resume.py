"""`czsl resume RUN`: the command that began a run, with the run's own config."""

import os
from importlib import import_module
from pathlib import Path

from czsl_models.errors import InputError
from czsl_platform.cli.options import early_value
from czsl_platform.folders.run_folder import CONFIG_FILE, RUN_FILE, STUDY_FILE, RunFolder

USAGE = """usage: czsl resume RUN [OPTIONS]

Finish a sweep, training, ablation or reproduction. RUN is its folder, on this machine or in its --storage.

  --trials N       extend a search to N trials in all
  --seeds N        extend a study to N seeds in all
  --data DATA      where the same data is now
  --out FOLDER     where the copy of a stored run goes on this machine
  --storage URI    another storage for a run on this machine, or none

It takes the other options of the command that began the run, and refuses those that would change its results."""


def main(argv: list[str]) -> None:
    if {"-h", "--help"} & set(argv):
        print(USAGE)
        return
    if not argv or argv[0].startswith("-"):
        raise InputError("name the run first: czsl resume RUN [OPTIONS]")
    run, *flags = argv
    out = early_value("--out", flags)

    from czsl_platform.folders.opening import earlier_run

    with earlier_run(run, early_value("--storage", flags), Path(out) if out else None) as folder:
        command, subject = _command_of(folder)
        stored = ["--config", str(folder.path / CONFIG_FILE)]
        tracking_uri = folder.read(RUN_FILE).get("tracking_uri")
        if tracking_uri and not (early_value("--tracking-uri", flags) or os.environ.get("MLFLOW_TRACKING_URI")):
            stored += ["--tracking-uri", tracking_uri]
        import_module(f"czsl_platform.cli.{command}").main([subject, *stored, *flags], folder)


def _command_of(folder: RunFolder) -> tuple[str, str]:
    """Each command's config has keys of its own."""
    config = folder.read(CONFIG_FILE)
    if folder.has(STUDY_FILE):
        return "ablate" if "vary" in config else "reproduce", folder.read(STUDY_FILE)["study"]
    return "sweep" if "trials" in config else "train", config["model"]["name"]
