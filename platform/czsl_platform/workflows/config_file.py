"""Reading `--config FILE`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from czsl_models.errors import InputError
from czsl_platform.runs.folder import FORMAT_VERSION


def read_config(path: Path, model: str) -> dict[str, Any]:
    try:
        values = _parse(path.expanduser()) or {}
    except OSError as error:
        raise InputError(f"cannot read --config {path}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"--config {path} cannot be read as YAML or JSON: {error}") from None
    if not isinstance(values, dict) or not isinstance(values.get("model", {}), dict):
        raise InputError(f"--config {path} must map keys to values, as in `epochs: 5` and `model: {{rank: 32}}`")
    if values.get("format_version", FORMAT_VERSION) not in range(FORMAT_VERSION + 1):
        raise InputError(f"--config {path} has a format that this czsl does not know. Upgrade czsl.")
    if values.setdefault("model", {}).setdefault("name", model) != model:
        raise InputError(f"--config {path} is for the model {values['model']['name']}, not {model}")
    return values


def _parse(path: Path) -> Any:
    if path.suffix.lower() == ".json":
        return json.loads(path.read_bytes(), object_pairs_hook=_unique)
    return yaml.load(path.read_bytes(), _Loader)


def _unique(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Both parsers would let the last of two equal keys win without a word."""
    values = {}
    for key, value in items:
        if key in values:
            raise ValueError(f"the key {key!r} is given twice")
        values[key] = value
    return values


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique((str(key.value), value) for key, value in node.value)
        return super().construct_mapping(node, deep)
