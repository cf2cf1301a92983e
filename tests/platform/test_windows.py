"""Windows, as far as Linux can stand in for it: without the names that Python lacks there."""

import json
import sys

import pytest

from tests.platform.commands import run

AS_ON_WINDOWS = """
import os, platform, signal, sys
from czsl_platform.cli.main import main
import czsl_platform.cluster.environment as environment
from types import SimpleNamespace

environment.platform = SimpleNamespace(system=lambda: "Windows")
del signal.SIGHUP, os.killpg, os.posix_fallocate
os.supports_effective_ids.clear()
access = os.access
def without_effective_ids(path, mode, effective_ids=False, **rest):
    assert not effective_ids
    return access(path, mode, **rest)
os.access = without_effective_ids

data, *flags = sys.argv[1:]
assert main(["train", "probe", *flags[1:]]) == 2
assert main(["train", "probe", *flags, "--epochs", "1", "--out", "run"]) == 0
assert main(["evaluate", "run/best", "--data", data, "--device", "cpu"]) == 0
assert main(["evaluate", "run/best", "--data", data, "--device", "cuda:99"]) == 2
assert main(["predict", "run/best", data + "/1.png", "--device", "none"]) == 2
print("PREDICTED")
assert main(["predict", "run/best", data + "/1.png", "--device", "cpu", "--json"]) == 0
"""


@pytest.mark.slow
def test_what_needs_no_ray_works_and_the_rest_says_to_use_wsl2(data, small_flags, tmp_path):
    output, errors = run(sys.executable, "-c", AS_ON_WINDOWS, data, *small_flags, cwd=tmp_path)
    assert "Use WSL2, or train with --in-process" in errors
    assert errors.count("cannot be used") == 2
    assert json.loads(output.partition("PREDICTED")[2])[0]["predictions"]
