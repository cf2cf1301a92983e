import socket

import pytest
from mlflow import MlflowClient

from czsl_models.errors import InputError
from czsl_platform.tracking import Tracker


def test_a_server_that_is_not_there_is_refused_without_its_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="--tracking-uri") as refusal:
            Tracker(f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}", tmp_path)
    assert "hunter2" not in str(refusal.value)


def test_a_damaged_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(InputError, match=r"mlflow\.db"):
        Tracker(None, tmp_path)
    assert (tmp_path / "mlflow.db").read_text() == "not a database" * 100


def test_runs_share_an_experiment_and_a_deleted_one_is_explained(tmp_path):
    location = Tracker(None, tmp_path).location
    assert Tracker(None, tmp_path).location == location
    MlflowClient(location["tracking_uri"]).delete_experiment(location["experiment_id"])
    with pytest.raises(InputError, match="mlflow experiments restore"):
        Tracker(None, tmp_path)
