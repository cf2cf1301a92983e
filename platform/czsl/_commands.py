"""A function for each command that starts a run, and for those that pick and search pictures."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from czsl._keywords import (
    AblationKeywords,
    ComparisonKeywords,
    FitKeywords,
    PathLike,
    PickKeywords,
    ResumeKeywords,
    SearchKeywords,
    StudyKeywords,
    SweepKeywords,
    TrainKeywords,
)
from czsl._run import Run
from czsl_models import load
from czsl_models.config import flatten
from czsl_models.core.model_config import register_model, use_model
from czsl_models.data.config import CollectionConfig
from czsl_models.data.findings import printable
from czsl_models.errors import InputError, suggest
from czsl_models.io.uris import is_uri, without_credentials
from czsl_platform.cluster.environment import library_environment
from czsl_platform.logs import LOGGERS, logging_to
from czsl_platform.report.fit_results import promise
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.records import Kind
from czsl_platform.workflows.request import FitRequest, Request
from czsl_platform.workflows.start import resuming, start

if TYPE_CHECKING:
    from czsl_models.inference.prediction import Predictor


def fit(data: PathLike, models: Sequence[str | type] | None = None, **keywords: Unpack[FitKeywords]) -> Run:
    """Test some models on folds of the pictures, and train the chosen one on all of them, as `czsl fit` does.

    Args:
        data: A table of labels, or a folder or an archive of pictures.
        models: Names or classes, in the order that you prefer. None is stack and gda, and with a GPU also eva.
        **keywords: The command's flags, with underscores. `label`, `state_column` and `unlabelled` also take lists,
            and `ordered` takes a mapping from a column to its names. `settings` takes the dotted flags. With `names`,
            a table that lists each label's names, the data needs no labels.

    Returns:
        The run. Its `model` is the one to ship, and `summary["expected"]` is the accuracy to expect.

    Raises:
        InputError: The data or a setting is wrong.
        RunError: Every model failed.
    """
    request = FitRequest(() if models is None else tuple(_model_names([models]).split(" ")))
    given = {"data": _path(data, "data"), **keywords}
    with _working():
        call = _as_call("fit", " ".join(request.models), given)
        return _run_request(request, call, given, model=None)


def pick(
    data: PathLike,
    count: int = 50,
    *,
    names: PathLike | None = None,
    out: PathLike | None = None,
    **keywords: Unpack[PickKeywords],
) -> list[dict[str, str]]:
    """Choose the next pictures to label, as `czsl pick` does.

    Args:
        data: A folder of pictures, or a table in which some rows have no label.
        count: The most pictures to choose.
        names: A table with a column for each label, which lists its names.
        out: A new CSV file to write the rows to.
        **keywords: The command's other flags, with underscores. `size` is the pictures' side.

    Returns:
        For each picture its `path`, an empty text under each label's header, and `czsl_drawn`: random or chosen.

    Raises:
        InputError: The data or a setting is wrong, or every picture has a label.
    """
    config = _collection_config({"data": _path(data, "data"), "names": names, **keywords})
    with _working():
        from czsl_platform.workflows.picking import pick_pictures

        return pick_pictures(config, count, _optional_path(out, "out"))


def search(
    data: PathLike,
    text: str | None = None,
    *,
    like: PathLike | None = None,
    count: int = 20,
    **keywords: Unpack[SearchKeywords],
) -> list[dict[str, Any]]:
    """Find pictures by a text or by a picture, as `czsl search` does.

    Args:
        data: A folder, an archive or a table of pictures.
        text: What to look for, such as "red dress".
        like: A picture's file, in place of a text.
        count: The most pictures to return.
        **keywords: The command's other flags, with underscores. `size` is the pictures' side.

    Returns:
        For each picture its `path` and `score`, the best first.

    Raises:
        InputError: The data or a setting is wrong, or the backbone cannot read texts.
    """
    config = _collection_config({"data": _path(data, "data"), **keywords})
    with _working():
        from czsl_platform.workflows.picking import search_pictures

        return search_pictures(config, text, None if like is None else Path(_path(like, "like")), count)


def refit(
    run: PathLike | Run,
    *,
    out: PathLike | None = None,
    data: PathLike | None = None,
    model: type | None = None,
    new_share: float | None = None,
) -> "Predictor":
    """Train a run's winner again on every picture, as `czsl refit` does.

    Args:
        run: A finished sweep, training or fit, or its folder.
        out: A new folder for the model. None is `refit` in the run's folder.
        data: The run's pictures, if they have moved.
        model: The model's class, if a notebook or a script defined it.
        new_share: The share of later pictures that will show a pair that the data lacks. None estimates it.

    Returns:
        The refitted model.
    """
    if isinstance(run, Run):
        model = model or run._model_class
        run = run.folder
    folder = RunFolder(Path(_path(run, "run")).expanduser().resolve())
    with _working():
        from czsl_platform.workflows.fit.refit import refit_winner

        source = _path(data, "data") if data else None
        refitted = refit_winner(folder, _optional_path(out, "out"), source, model, new_share)
        logging.getLogger("czsl_platform").info(promise(refitted.expected))
    return load(refitted.folder, model=model)


def sweep(model: str | type, **keywords: Unpack[SweepKeywords]) -> Run:
    """Search a model's settings, evaluate the best trials and save the winner, as `czsl sweep` does.

    Args:
        model: A name, such as "eva", or a class of your own.
        **keywords: The command's flags, with underscores, such as `data`, `epochs` and `in_process`. `settings` takes
            the dotted ones, as in `{"model.rank": 32}`. `search` maps those names to a `Choice` or a `Range`, `trials`
            says how many to try, and `sampler` may be any Optuna sampler. Such a sampler is not stored, so give
            `resume` a new one that is made with the same arguments.

    Returns:
        The run. Its `model` is the winner, and `trials` has a row for each trial.
    """
    return _start_experiment("sweep", model, keywords)


def train(model: str | type, **keywords: Unpack[TrainKeywords]) -> Run:
    """Train and evaluate one configuration, as `czsl train` does.

    Args:
        model: A name, such as "eva", or a class of your own.
        **keywords: The command's flags, with underscores, such as `data`, `epochs` and `in_process`. `settings` takes
            the dotted ones, as in `{"model.rank": 32}`.

    Returns:
        The run. Its `model` is that of the best epoch.
    """
    return _start_experiment("train", model, keywords)


def compare(*models: str | type | Sequence[str | type], **keywords: Unpack[ComparisonKeywords]) -> Run:
    """Train several models on the same data, and rank them, as `czsl compare` does.

    Args:
        *models: Names or classes, one by one or as a list.
        **keywords: As for `train`, and `folds` or `seeds`. A `model.` setting goes to each model that has it.

    Returns:
        The run. `summary["rows"]` has each model's figures.
    """
    return _start_experiment("compare", _model_names(models), keywords)


def ablate(study: str | type, **keywords: Unpack[AblationKeywords]) -> Run:
    """Train each row of a study, as `czsl ablate` does.

    Args:
        study: The name of a study, such as "eva-table-4"; or a model, whose rows `vary` then gives.
        **keywords: As for `train`, and `folds` or `seeds`. `vary` maps dotted settings to their values.

    Returns:
        The run. `summary["rows"]` has each row's figures.
    """
    return _start_experiment("ablate", study, keywords)


def reproduce(recipe: str | Sequence[str], *others: str, **keywords: Unpack[StudyKeywords]) -> Run:
    """Run papers' recipes beside their published figures, as `czsl reproduce` does.

    Args:
        recipe: A recipe's name, such as "eva-mit-states", or a list of them.
        *others: Further recipes, for the same benchmark.
        **keywords: As for `train`, and `seeds`.

    Returns:
        The run. `summary["rows"]` has each recipe's figures.
    """
    recipes = recipe if isinstance(recipe, list | tuple) else [recipe]
    return _start_experiment("reproduce", " ".join(map(str, [*recipes, *others])), keywords)


def resume(run: PathLike | Run, *, model: type | None = None, **keywords: Unpack[ResumeKeywords]) -> Run:
    """Finish or extend a run, as `czsl resume` does.

    Args:
        run: The run, its folder, or its URI in a storage.
        model: The model's class, if a notebook or a script defined it.
        **keywords: The flags that may change, such as `trials`, `time_budget` and `address`.

    Returns:
        The finished run.
    """
    if isinstance(run, Run):
        model = model or run._model_class
        run = run.folder
    run = _path(run, "run")
    storage = keywords.get("storage")
    storage = _path(storage, "storage") if storage else None
    out = _optional_path(keywords.get("out"), "out")
    with _working(), resuming(run, storage, out) as request:
        has_many_models = isinstance(request, FitRequest) or request.has_many_models
        use_model(register_model(model) if model and has_many_models else request.model, model)
        return _run_request(request, _as_call("resume", run, keywords), keywords, model)


def open_run(run: PathLike, *, model: type | None = None) -> Run:
    """Open a run, finished or not.

    Args:
        run: Its folder, or its URI in a storage, from which it is first copied to this machine.
        model: The model's class, if a notebook or a script defined it.
    """
    run = _path(run, "run")
    if not is_uri(run):
        return Run(RunFolder(Path(run).expanduser().resolve()), model)
    with library_environment():
        from czsl_platform.runs.opening import copy_of_stored_run  # it imports torch and pyarrow

        return Run(copy_of_stored_run(run), model)


def _collection_config(keywords: Mapping[str, Any]) -> CollectionConfig:
    return CollectionConfig.parse(_with_plain_paths(keywords))


def _with_plain_paths(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in keywords.items()}


def _model_names(models: Sequence[Any]) -> str:
    """The names of models and lists of models, with spaces between them."""
    listed = [single for model in models for single in (model if isinstance(model, list | tuple) else [model])]
    if not listed:
        raise InputError("name some models, such as 'gda' and 'eva'")
    return " ".join(model if isinstance(model, str) else register_model(model) for model in listed)


def _start_experiment(command: Kind, subject: str | type, keywords: Mapping[str, Any]) -> Run:
    """`subject` is what the command names, or the class of a user's model."""
    name = subject if isinstance(subject, str) else register_model(subject)
    model = None if isinstance(subject, str) else subject
    with _working():
        return _run_request(Request(command, name), _as_call(command, name, keywords), keywords, model)


def _run_request(request: Request | FitRequest, call: str, keywords: Mapping[str, Any], model: type | None) -> Run:
    """Add the keywords to a request, and carry it out. `model` is the class with which the run loads its model."""
    changes = _by_dotted_name(keywords)
    config = changes.pop("config", None)
    dry_run = bool(changes.pop("dry_run", False))
    if isinstance(request, Request):
        recipe = changes.pop("recipe", None)
        request = replace(request, recipe=recipe and str(recipe))
        if not isinstance(changes.get("sampler", ""), str):
            request = replace(request, sampler=_checked_sampler(changes.pop("sampler")))
    config_file = _optional_path(config, "config")
    outcome = start(replace(request, changes=changes, config_file=config_file, dry_run=dry_run, call=call))
    if outcome.summary is None:
        return Run(None, dry_config=outcome.config)
    return Run(RunFolder(Path(outcome.summary.folder)), model)


def _by_dotted_name(keywords: Mapping[str, Any]) -> dict[str, Any]:
    changes = _with_plain_paths(keywords)
    known = ResumeKeywords.__optional_keys__
    for name in changes.keys() - known:
        advice = "A setting goes by its dotted name, as in settings={'model.rank': 32}."
        raise InputError(f"there is no keyword {name!r}. {suggest(name, known, advice)}")
    settings = changes.pop("settings", None) or {}
    if not isinstance(settings, Mapping):
        raise InputError(f"settings must map dotted names to values, as in {{'model.rank': 32}}, not {settings!r}")
    for name, value in flatten(settings).items():
        if name in ("model", "model.name"):
            raise InputError("the model is the first argument, and not a setting")
        name = name.replace("-", "_")
        if changes.setdefault(name, value) is not value:
            raise InputError(f"{name} is given both as a keyword and in settings, and only one can hold")
    return changes


def _checked_sampler(sampler: Any) -> Any:
    from optuna.samplers import BaseSampler

    if not isinstance(sampler, BaseSampler):
        raise InputError(f"sampler must be tpe, random, grid or an instance of an Optuna sampler, not {sampler!r}")
    return sampler


def _path(value: object, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path, not {value!r}")
    return str(os.fspath(value))


def _optional_path(value: object, name: str) -> Path | None:
    return Path(_path(value, name)) if value else None


def _as_call(function: str, subject: str, keywords: Mapping[str, Any]) -> str:
    """The call as the run records it. Each text loses its credentials by itself, so that nothing else is cut."""
    shown = {key: without_credentials(value) if isinstance(value, str) else value for key, value in keywords.items()}
    arguments = [repr(without_credentials(subject)), *(f"{key}={value!r}" for key, value in shown.items())]
    return printable(without_credentials(f"czsl.{function}({', '.join(arguments)})"))


@contextmanager
def _working() -> Iterator[None]:
    """Set the libraries' switches, and show progress on standard error unless the caller has set up logging."""
    has_logging = any(logger.hasHandlers() for logger in LOGGERS)
    with library_environment(), nullcontext() if has_logging else logging_to(logging.StreamHandler(sys.stderr)):
        yield
