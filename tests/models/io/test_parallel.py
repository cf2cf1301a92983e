import os
import subprocess
import sys
import threading

import psutil
import pytest

from czsl_models.io import parallel
from czsl_models.io.parallel import parallel_map


def leftovers():
    workers = {child for child in psutil.Process().children() if "LokyProcess" in " ".join(child.cmdline())}
    return set(threading.enumerate()), workers, dict(os.environ)


@pytest.fixture
def in_processes(monkeypatch):
    monkeypatch.setattr(parallel, "PROCESSES_FROM", 1)


@pytest.mark.usefixtures("in_processes")
@pytest.mark.parametrize("threads", [None, 3])
@pytest.mark.parametrize("ending", ["exhausted", "closed", "failed"])
def test_results_come_in_order_and_nothing_is_left_behind(threads, ending):
    threads_before, children_before, environment = leftovers()
    results = parallel_map(int, [*map(str, range(200)), *["x"] * (ending == "failed")], "Counting", threads)
    assert next(results) == 0
    assert bool(leftovers()[1] - children_before) == (not threads)
    if ending == "exhausted":
        assert list(results) == list(range(1, 200))
    elif ending == "closed":
        results.close()
    else:
        with pytest.raises(ValueError, match="invalid literal"):
            list(results)
    threads_after, children_after, environment_after = leftovers()
    assert (threads_after - threads_before, children_after - children_before) == (set(), set())
    assert environment_after == environment


def test_a_script_needs_no_main_guard_and_keeps_its_environment(tmp_path):
    (tmp_path / "script.py").write_text("""
import os
before = dict(os.environ)
from czsl_models.io.parallel import PROCESSES_FROM, parallel_map
print(list(parallel_map(abs, range(PROCESSES_FROM), "Counting")) == list(range(PROCESSES_FROM)), os.environ == before)
""")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KMP_")}
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment) == b"True True\n"
