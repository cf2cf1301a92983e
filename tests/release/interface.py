"""Describes the public interface of the installed czsl, in the form of the files in `interface/`.

A description maps names to lists of facts, such as {"--world": ["default closed", "takes open"]}.
"""

import inspect
import os
import re
import socket
from contextlib import chdir
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import get_origin
from unittest.mock import patch

from pydantic import BaseModel

from tests.release.commands import IN_PROCESS, json_of, output_of, read_json

REQUIRED = "required"
SCORES = Path(__file__).parents[1] / "golden/01-closed-val-top1.npz"


def broken_promises(released, current):
    """What the release had and is now gone or changed, and what is required now and was not."""
    gone = [f"{name}: gone" for name in released if name not in current]
    changed = [
        f"{name}: no longer {fact!r}"
        for name, facts in released.items()
        for fact in facts
        if name in current and fact not in current[name] and fact != REQUIRED
    ]
    required = [
        f"{name}: now required"
        for name, facts in current.items()
        if REQUIRED in facts and REQUIRED not in released.get(name, ())
    ]
    return gone + changed + required


def describe_flags(command):
    """The flags and positional arguments in a command's help."""
    with patch.dict(os.environ, COLUMNS="120"):  # any wider, and the help is set in two columns
        text = output_of(*command.split(), "--help")
    plain = re.sub(r"[│╭╮╰╯─]", " ", re.sub(r"\x1b\[[\d;]*m", "", text))
    arguments = re.search(r"(?ms)^ +positional arguments *\n(.*?)^ +options *$", plain)
    described = {
        f"argument {number}": _facts(entry)
        for number, entry in enumerate(_entries(arguments[1] if arguments else "", r"[\w\[]"), 1)
    }
    for entry in _entries(plain, r"--?\w"):
        first, *others = re.match(r"[\w.-]+(?:, -[\w.-]+)*", entry)[0].split(", ")
        described |= {first: _facts(entry)} | {name: [] for name in others}
    return described


def _entries(text, start):
    """An entry begins in the third column, and its further lines lie deeper."""
    return re.findall(rf"(?m)^  ({start}.*(?:\n {{3,}}\S.*)*)", text)


def _facts(entry):
    syntax, words = re.split(r"  |\n", entry)[0], " ".join(entry.split())
    facts = [f"default {value}".strip() for value in re.findall(r"\(default: ?(.*)\)$", words)]
    facts += [f"takes {value}" for choices in re.findall(r"\{(.*?)\}", syntax) for value in choices.split(",")]
    facts += ["takes several values"] if "..." in syntax else []
    return facts + re.findall(rf"\(({REQUIRED}|repeatable)\)$", words)


def describe_keys(value, path="."):
    """The keys of every object in a JSON value, by its path. The items of a list share one path."""
    described = {path: list(value)} if isinstance(value, dict) else {}
    inner = []
    if isinstance(value, dict):
        inner = [(f"{path.removesuffix('.')}.{key}", each) for key, each in value.items()]
    elif isinstance(value, list):
        inner = [(f"{path}[]", each) for each in value]
    for place, each in inner:
        for name, keys in describe_keys(each, place).items():
            described[name] = list(dict.fromkeys(described.get(name, []) + keys))
    return described


def describe_outputs(folder, data, backbone):
    """Run every command that prints or stores JSON, in an empty folder, and describe that JSON."""
    small = ["--data", data, "--backbone", backbone, "--epochs", 1, "--train.precision", "float32", *IN_PROCESS]
    runs = {
        "sweep": ["eva", "--trials", 2],
        "train": ["csp"],
        "ablate": ["probe", "--seeds", 1],
        "reproduce": ["scen-ut-zappos", "--seeds", 1],
        "compare": ["gda", "--folds", 3],
        "fit": [_with_wrong_labels(data, folder), "gda", "--folds", 3, "--pictures.size", 16],
    }
    outputs, files = {}, {}
    with chdir(folder), socket.socket() as closed:
        for command, words in runs.items():
            own = small[2:] if command == "fit" else small  # which names its data first
            outputs[f"{command} --dry-run"] = json_of(command, *words, *own, "--dry-run")
            outputs[f"{command} --json"] = json_of(command, *words, *own, "--out", command)
            stored = [path for path in sorted(Path(command).rglob("*")) if path.is_file()]
            files[command] = [path.relative_to(command).as_posix() for path in stored if path.name[0] != "."]
            records = (path for path in stored if path.suffix == ".json" and path.parent.name not in ("1", "2"))
            outputs |= {path.as_posix(): read_json(path) for path in records}
        outputs["refit --json"] = json_of("refit", "train")
        outputs["data audit --json"] = json_of("data", "audit", data, "--backbone", backbone, "--pictures.size", 16)
        outputs["evaluate --json"] = json_of("evaluate", "sweep/best", "--data", data)
        outputs["score --json"] = json_of("score", SCORES)
        outputs["predict --json"] = json_of("predict", "sweep/best", data / "1.png", "missing.png", code=2)
        outputs["data check --json"] = json_of("data", "check", data)
        closed.bind(("127.0.0.1", 0))  # nothing listens there, so that no Ray starts
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        outputs["doctor --json"] = json_of("doctor", "--address", address, "--backbone", backbone, code=1)
    checks = [finding["check"] for finding in outputs["doctor --json"]]
    described = {name: describe_keys(value) for name, value in outputs.items()}
    return described | {"files of a run": files, "checks of doctor": {"check": checks}}


def _with_wrong_labels(data, folder):
    """A fit that makes no errors has no advice, and so would not show that advice's keys."""
    header, *rows = (data / "labels.csv").read_text().splitlines()
    rows = [row.replace("red,stripes", "blue,bars") if number % 3 == 0 else row for number, row in enumerate(rows)]
    (table := folder / "wrong.csv").write_text("\n".join([header, *(f"{data}/{row}" for row in rows)]))
    return table


def describe_name(name, members):
    """The parameters of `module:name`, and those of the `members` that it has, such as `.score`, with theirs."""
    thing = resolve_name(name)
    if get_origin(thing):
        return {"alias of": [get_origin(thing).__name__]}
    described = _config_fields(thing) if _is_config(thing) else _parameters(thing)
    if inspect.isclass(thing):
        described["bases"] = [base.__name__ for base in thing.__mro__[1:]]
    attributes = {field.name for field in fields(thing)} if is_dataclass(thing) else set()
    attributes |= {key for base in getattr(thing, "__mro__", ()) for key in inspect.get_annotations(base)}
    for member in (each for each in members if re.fullmatch(r"\.\w+", each)):
        found = inspect.getattr_static(thing, member[1:], None)
        if hasattr(thing, member[1:]) or member[1:] in attributes:
            described[member] = []
            described |= _parameters(found, member) if inspect.isfunction(found) else {}
    return described | {f".{member}": [REQUIRED] for member in sorted(getattr(thing, "__abstractmethods__", ()))}


def _is_config(thing):
    return inspect.isclass(thing) and issubclass(thing, BaseModel)


def _config_fields(config):
    described = {}
    for name, field in config.model_fields.items():
        default = [] if isinstance(field.default, BaseModel) else [f"default {field.default!r}"]
        described[f"({name})"] = [REQUIRED] if field.is_required() else default
    return described


def _parameters(function, owner=""):
    try:
        parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    except ValueError:  # a built-in's, such as an exception's that adds nothing
        return {}
    described = {}
    for position, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts = [each.kind.description]
        else:
            facts = [] if each.kind == each.KEYWORD_ONLY else [f"position {position}"]
            facts.append(REQUIRED if each.default is each.empty else f"default {each.default!r}")
        described[f"{owner}({each.name})"] = facts
    return described
