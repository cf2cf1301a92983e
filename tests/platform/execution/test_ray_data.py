import os

import pytest
from ray import cloudpickle

from czsl_models.errors import InputError
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.on_ray.ray_data import map_on_workers

pytestmark = pytest.mark.slow


def test_a_killed_workers_shards_are_done_once_by_another_and_wrong_input_is_named(
    address, tmp_path, caplog, capfd, recwarn
):
    class Worker:
        def __init__(self, device):
            pass

        def load(self, shard):
            return shard

        def run(self, shard):
            if shard == 3 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os._exit(1)
            if shard == 9:
                raise InputError("a wrong picture")
            return shard

    done = []
    with connect(address), pytest.raises(InputError, match=r"^a wrong picture$"):
        done.extend(map_on_workers(cloudpickle.dumps(Worker), range(10), Placement(1, 1, 0, 1)))
    assert (3 in done, len(set(done)), caplog.text.count("a worker was lost")) == (True, len(done), 1)
    assert "max_restarts" not in capfd.readouterr().err
    assert not [each for each in recwarn if "ray_remote_args" in str(each.message)]
