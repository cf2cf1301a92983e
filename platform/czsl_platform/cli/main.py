"""Choosing a command, and turning its outcome into an exit code."""

import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from typing import get_args

from czsl_models.core.out_of_memory import is_out_of_memory
from czsl_models.errors import InputError, RunError, suggest
from czsl_models.version import VERSION
from czsl_platform.cli.output import err, showing_progress
from czsl_platform.cli.process import ending_as_interrupt, ignoring_closed_pipes
from czsl_platform.cli.words import parse_words
from czsl_platform.cluster.environment import library_environment, rare_garbage_collection
from czsl_platform.runs.records import Kind

COMMANDS = {
    "fit": "from labelled pictures to a model to ship, with the accuracy to expect",
    "label": "label pictures in a browser, with a model that learns as you go",
    "pick": "choose the next pictures to label",
    "search": "find pictures by a text, or by another picture",
    "sweep": "search a model's settings, evaluate the best trials and save the winner",
    "train": "train and evaluate one configuration",
    "resume": "finish an interrupted run, or extend a finished search",
    "refit": "train a run's winner again on every picture, as a model to ship",
    "predict": "label pictures with a saved model",
    "reproduce": "run papers' recipes over seeds, beside their published figures",
    "compare": "say which is better: of models trained on the same data, or of two saved ones",
    "ablate": "run one of the papers' ablations, or your own, over seeds",
    "export": "write a saved model as an ONNX file, which runs without torch",
    "evaluate": "the metrics of a saved model, or a fitted one's promise beside later pictures",
    "score": "the metrics of a score matrix",
    "data": "check, audit, split or fetch a data set",
    "report": "draw the report of a run, or of several side by side",
    "ui": "open the MLflow UI on the runs",
    "cache": "show or clear the cache of pictures and features",
    "doctor": "check this machine, a cluster, storage, tracking and weights",
}
# Each of these commands is a function of its name in this module of `cli`, and its parameters are its flags.
MODULE_OF_COMMAND = {
    "label": "labelling",
    "pick": "labelling",
    "search": "labelling",
    "refit": "training",
    "predict": "predict",
    "export": "export",
    "evaluate": "evaluate",
    "score": "evaluate",
    "report": "reports",
    "ui": "reports",
    "cache": "maintenance",
    "doctor": "maintenance",
}


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def exit_code(command: Callable[[], None]) -> int:
    """Run a command: 0 done, 2 the input is wrong, 1 the work failed, 130 interrupted."""
    with ignoring_closed_pipes():
        return _outcome(command)


def _outcome(command: Callable[[], None]) -> int:
    try:
        with rare_garbage_collection(), library_environment(), showing_progress(), ending_as_interrupt():
            command()
            print(end="", flush=True)  # so that a full disk is reported here, and not as Python exits
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except (RunError, OSError) as error:
        return _fail(f"failed: {error}", 1)
    except UnicodeEncodeError as error:
        if error.encoding != "utf-8":
            raise
        return _fail(f"error: {error.object[:300]!a} is not UTF-8, which a library needs it to be. Rename it.", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return _fail("failed: out of memory. Use fewer candidates (--world closed), or a larger machine.", 1)
    except SystemExit as stop:  # from tyro, after it has printed help or an error
        return int(stop.code or 0)
    return 0


def _dispatch(argv: list[str]) -> None:
    name = argv[0] if argv else "--help"
    if name in ("-h", "--help"):
        print("usage: czsl COMMAND [OPTIONS]\n\nCompositional zero-shot learning. Every command takes --help.\n")
        print("\n".join(f"  {command:11}{job}" for command, job in COMMANDS.items()))
    elif name == "--version":
        print(VERSION)
    elif name in (*get_args(Kind), "fit", "resume"):
        import_module("czsl_platform.cli.training").main(name, argv[1:])
    elif name == "data":
        import_module("czsl_platform.cli.data").main(argv[1:])
    elif name in MODULE_OF_COMMAND:
        module = import_module(f"czsl_platform.cli.{MODULE_OF_COMMAND[name]}")
        function = getattr(module, name)
        command = parse_words(_deferred(function), argv[1:], prog=f"czsl {name}")
        command()
    else:
        raise InputError(f"there is no command {name!r}. {suggest(name, COMMANDS)}")


def _deferred(function: Callable[..., None]) -> Callable[..., Callable[[], None]]:
    """It has the function's parameters, but only binds them, so that parsing does no work."""

    @wraps(function)
    def bind(*arguments: object, **keywords: object) -> Callable[[], None]:
        return partial(function, *arguments, **keywords)

    return bind


def _fail(message: str, code: int) -> int:
    err.print(message, style="red", soft_wrap=True)
    return code
