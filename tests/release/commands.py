"""Running czsl in the test's own process, through its public entry, and comparing what it gives."""

import io
import json
from contextlib import redirect_stdout

import pytest

from czsl_platform import main

IN_PROCESS = ["--in-process", "--cpus-per-worker", 1, "--gpus-per-worker", 0]


def output_of(*words, code=0):
    with redirect_stdout(io.StringIO()) as output:
        assert main(list(map(str, words))) == code, words
    return output.getvalue()


def json_of(*words, code=0):
    return json.loads(output_of(*words, "--json", code=code))


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def assert_holds(found, stored, path=""):
    """Everything stored is found, with figures up to rounding. What is found may have more keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value, f"{path}.{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), path
        for number, value in enumerate(stored):
            assert_holds(found[number], value, f"{path}[{number}]")
    else:
        assert found == (pytest.approx(stored, rel=1e-3, abs=1e-3) if isinstance(stored, float) else stored), path
