"""Telling what `--data` names, and reading it with the right reader."""

import os
from difflib import get_close_matches
from pathlib import Path

from czsl_models.data.benchmarks.catalogue import BENCHMARKS
from czsl_models.data.benchmarks.layout import is_benchmark, read_benchmark
from czsl_models.data.config import DataConfig
from czsl_models.data.demo.generate import read_demo
from czsl_models.data.findings import Findings, printable
from czsl_models.data.listing import Listing
from czsl_models.data.readers.columns import column_flags
from czsl_models.data.readers.folders import read_folders
from czsl_models.data.readers.labels import read_labels
from czsl_models.data.readers.mirror import mirror
from czsl_models.errors import InputError
from czsl_models.io.uris import is_uri

TABLE_NAMES = ("labels.csv", "labels.tsv", "labels.jsonl", "labels.parquet")


def read_source(config: DataConfig, findings: Findings, *, keep_split: bool = True) -> Listing:
    name = config.data
    fetched = name in BENCHMARKS and BENCHMARKS[name].root.is_dir()
    if (name == "demo" or fetched) and os.path.lexists(name):
        findings.warnings.add("the data set of this name is used. For the file or folder here, write", f"./{name}")
    if name == "demo":
        return read_demo()
    path = BENCHMARKS[name].root if fetched else _existing_path(name)
    try:
        return _read_path(path, config, findings, keep_split)
    except InputError as error:
        raise InputError(f"{printable(str(path))}: {error}") from None
    except OSError as error:
        raise InputError(printable(f"cannot read {error.filename or path}: {error.strerror or error}")) from None


def _existing_path(name: str) -> Path:
    if is_uri(name):
        return mirror(name)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown user)
    if os.path.lexists(path):
        return path
    if name in BENCHMARKS:
        raise InputError(f"{name} has not been fetched. Run `czsl data get {name}`, or give the folder of your copy.")
    names = ["demo", *BENCHMARKS]
    near = get_close_matches(name.lower(), names, n=1)
    advice = f"Did you mean {near[0]}?" if near else f"Give a table, a folder, or one of {', '.join(names)}."
    raise InputError(f"there is no file or folder {name!r}. {advice}")


def _read_path(path: Path, config: DataConfig, findings: Findings, keep_split: bool) -> Listing:
    if path.is_file():
        return read_labels(path, config, findings, keep_split=keep_split)
    children = sorted(path.iterdir())
    if tables := [child for child in children if child.name.lower() in TABLE_NAMES]:
        for other in tables[1:]:
            findings.warnings.add(f"{tables[0].name} is read, and these tables are not", other.name)
        return read_labels(tables[0], config, findings, keep_split=keep_split)
    if flags := column_flags(config):
        raise InputError(f"--{min(flags)}-column is for a table, and this folder has no labels.csv. Give the table.")
    roots = [path] if is_benchmark(path) else list(filter(is_benchmark, children))
    if len(roots) > 1:
        raise InputError(f"it holds several benchmarks. Give one: {printable(', '.join(map(str, roots)))}.")
    if roots:
        return read_benchmark(roots[0].resolve(), findings)
    return read_folders(path.resolve(), config.folder_order, findings)
