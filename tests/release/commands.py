"""Running czsl in the test's own process, through its public entry."""

import io
import json
from contextlib import redirect_stdout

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
