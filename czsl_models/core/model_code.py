"""The source of a user's model. It is kept with runs and saved models, to detect later edits."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import decode_source, resolve_name
from pathlib import Path
from textwrap import dedent
from types import CodeType, FunctionType
from typing import Any

from czsl_models.io.checksums import digest

Code = dict[str, str]  # the text of each file, by its path from the folder that it is imported from

SCRIPT = "__main__"
OWN_PACKAGES = ("czsl", "czsl_models", "czsl_platform")
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
CONSTANTS = (bool, int, float, str)


def read_code(*classes: type) -> Code:
    """The modules that define these classes and their bases, and those of the same project that they import."""
    reader = _Reader()
    for model_class in classes:
        for base in model_class.__mro__:
            extends_czsl = any(_package(ancestor.__module__) in OWN_PACKAGES for ancestor in base.__mro__)
            reader.add(base, is_wanted=extends_czsl)
    return dict(sorted(reader.code.items()))


def code_digest(code: Code) -> str:
    """A digest of the files' contents, which ignores their names."""
    return digest(json.dumps(sorted(code.values())).encode())


def changed_files(before: Code, now: Code) -> list[str]:
    """The files that differ. Empty if either side has no source, as for a class typed at a prompt."""
    if not (before and now) or code_digest(before) == code_digest(now):
        return []
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


class _Reader:
    def __init__(self) -> None:
        self.code: Code = {}
        self._seen: set[int] = set()

    def add(self, thing: Any, is_wanted: bool = False) -> None:
        """Add the source of a class, function or module. Skip installed libraries, unless `is_wanted`."""
        name = thing.__name__ if inspect.ismodule(thing) else thing.__module__ or ""
        if id(thing) in self._seen or _package(name) in OWN_PACKAGES:
            return
        self._seen.add(id(thing))
        if name == SCRIPT:
            texts = list(self._definition(thing))
            if texts:
                self.code[f"{SCRIPT}/{thing.__name__}.py"] = "\n".join(texts)
        elif _package(name) not in sys.stdlib_module_names:
            self._add_module(name, is_wanted)

    def _add_module(self, name: str, is_wanted: bool) -> None:
        path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        is_installed = bool(LIBRARY_FOLDERS.intersection(path.parts))
        if path.suffix == ".py" and (is_wanted or not is_installed):
            depth = name.count(".") + (path.name == "__init__.py")
            import_root = path.parents[min(depth, len(path.parents) - 1)]
            self._add_file(path, import_root, is_installed)

    def _add_file(self, path: Path, root: Path, is_installed: bool) -> None:
        place = path.relative_to(root)
        if place.as_posix() in self.code:
            return
        with suppress(OSError, SyntaxError, ValueError):  # it has changed since it was imported
            text = self.code[place.as_posix()] = decode_source(path.read_bytes())
            for name in _imported_names(text, ".".join(place.parent.parts)):
                if _package(name) not in OWN_PACKAGES and (not is_installed or _package(name) == place.parts[0]):
                    module = root.joinpath(*name.split("."))
                    for file in filter(Path.is_file, (module.with_suffix(".py"), module / "__init__.py")):
                        self._add_file(file, root, is_installed)

    def _definition(self, thing: Any) -> Iterator[str]:
        """The source of a class or function in a script or notebook, with the constants that it uses."""
        members = vars(thing) if inspect.isclass(thing) else {thing.__name__: thing}
        for name, member in members.items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            unwrapped = inspect.unwrap(function) if isinstance(function, FunctionType) else None
            if unwrapped and unwrapped.__module__ == SCRIPT:
                with suppress(OSError):
                    yield dedent(inspect.getsource(unwrapped))
                    yield from self._globals(unwrapped)
            elif type(member) in CONSTANTS and not name.startswith("__"):
                yield f"{name} = {member!r}"

    def _globals(self, function: FunctionType) -> Iterator[str]:
        for name in sorted(_names_in(function.__code__) & function.__globals__.keys()):
            value = function.__globals__[name]
            if type(value) in CONSTANTS:
                yield f"{name} = {value!r}"
            elif inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value):
                self.add(value)


def _imported_names(text: str, package: str) -> Iterator[str]:
    """Every name that may be a module which this source imports."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    )


def _package(module: str) -> str:
    return module.partition(".")[0]
