import gc
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from base64 import b64encode
from dataclasses import asdict
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from mlflow import MlflowClient
from mlflow.models import Model
from mlflow.utils.file_utils import local_file_uri_to_path

import czsl
from czsl_models.io.files import pack
from czsl_platform.runs.provenance import versions
from czsl_platform.tracking.model import log_model
from tests.platform.commands import CHECKOUT, CZSL, free_ports, started, wait_for
from tests.platform.servers import listens
from tests.release.commands import assert_holds

AFTER_LOADING = """
import json, sys

sys.path.insert(0, sys.argv[1])  # as MLflow does when it loads a model, without the seconds that a prediction needs
from czsl_platform.runs.provenance import PACKAGES, versions

print(json.dumps({"package": str(PACKAGES[0]), "source": versions({})["source"]}))
"""


def about(prediction):
    return asdict(prediction) | {"probability": pytest.approx(prediction.probability, rel=1e-4)}


def over_http(model, tracking_uri, images, params, folder):
    """Serve a logged model, and return its rows for these files' bytes."""
    (port,) = free_ports(1)
    env = {"MLFLOW_TRACKING_URI": tracking_uri, "PATH": f"{CZSL[0].parent}:{os.environ['PATH']}"}
    serve = ["mlflow", "models", "serve", "-m", model, "--env-manager", "local", "--port", port]
    with (folder / "log").open("w") as log, started(*serve, cwd=folder, env=env, log=log) as server:
        wait_for(lambda: listens(port), server)
        records = [{"image": b64encode(content).decode()} for content in images]
        body = json.dumps({"dataframe_records": records, "params": params}).encode()
        request = Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})
        return json.load(build_opener(ProxyHandler({})).open(request))["predictions"]


@pytest.mark.slow
def test_the_logged_model_is_registered_loaded_and_served_with_predicts_answers(sweep, data, tmp_path, monkeypatch):
    paths, place = [data / "1.png", data / "100.png"], sweep.summary["mlflow"]
    expected = [list(map(about, row)) for row in sweep.model.predict(paths, 2)]
    (code,) = re.findall(r"```python\n(import mlflow.*?)```", (CHECKOUT / "docs/prediction.md").read_text(), re.DOTALL)
    shutil.copy(paths[0], tmp_path / "new.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", place["tracking_uri"])
    monkeypatch.setattr(sys, "path", list(sys.path))  # to which MLflow adds the model's copy of the code
    variables = {}
    exec(code.replace("RUN_ID", place["run_id"]), variables)
    assert variables["answers"]["predictions"][0] == expected[0]

    images = [*map(Path.read_bytes, paths), b"text"]
    *good, bad = over_http("models:/czsl/1", place["tracking_uri"], images, {"top": 2}, tmp_path)
    assert [row["predictions"] for row in good] == expected
    assert (bad["predictions"], "not in a known format" in bad["error"]) == ([], True)


def test_czsl_can_digest_and_send_the_logged_models_copy_of_its_code(sweep, tmp_path):
    """A script that loads the model before it imports czsl runs on that copy."""
    client = MlflowClient(sweep.summary["mlflow"]["tracking_uri"])
    model_id = client.get_run(sweep.summary["mlflow"]["run_id"]).outputs.model_outputs[0].model_id
    folder = Path(local_file_uri_to_path(client.get_logged_model(model_id).artifact_location))
    code = folder / Model.load(folder).flavors["python_function"]["code"]
    command = [sys.executable, "-B", "-c", AFTER_LOADING, code]
    imported = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert imported == {"package": str(code / "czsl_models"), "source": versions({})["source"]}
    assert Path(imported["package"]).is_dir()  # Ray sends only folders and wheels


@pytest.mark.slow
def test_a_served_tagger_gives_its_sets_as_its_signature_says(taggers, small_keywords, tmp_path):
    client = MlflowClient(small_keywords["tracking_uri"])
    new = client.create_run(client.create_experiment("sets", str(tmp_path / "artifacts")))
    log_model(taggers["mixed"], client, new)
    logged = client.get_logged_model(client.get_run(new.info.run_id).outputs.model_outputs[0].model_id)
    paths, predictor = taggers.later.pictures.paths, czsl.load(taggers["mixed"])
    rows = over_http(logged.model_uri, client.tracking_uri, map(Path.read_bytes, paths), {"precision": 0.9}, tmp_path)
    expected = predictor.answer_pixels(map(predictor.pixels, paths), 3, None, 0.9)
    assert_holds(rows, [asdict(answer) for answer in expected])
    names = [row["labels"]["Marks"]["names"] for row in rows]
    assert ([] in names, None in names, ["stain"] in names) == (True, True, True)
    signature = Model.load(local_file_uri_to_path(logged.artifact_location)).signature
    described = signature.outputs.input_dict()["labels"].type.value_type.properties
    assert {key.name for key in described} == rows[0]["labels"]["Marks"].keys()


def test_logging_it_leaves_no_thread_that_waits_for_the_garbage_collector(small):
    before = set(threading.enumerate())
    gc.disable()
    try:
        czsl.train("gda", **small)
        left = set(threading.enumerate()) - before
    finally:
        gc.enable()
    assert left == set()


def test_the_logged_model_holds_no_path_but_its_backbones(sweep, clip, tmp_path):
    """It is logged anew, since loading a model from a local store writes bytecode there."""
    client = MlflowClient(sweep.summary["mlflow"]["tracking_uri"])
    new = client.create_run(client.create_experiment("paths", str(tmp_path)))
    log_model(sweep.folder / "best", client, new)
    logged = client.get_logged_model(client.get_run(new.info.run_id).outputs.model_outputs[0].model_id)
    files = pack(Path(local_file_uri_to_path(logged.artifact_location)))
    assert {"MLmodel", "artifacts/saved/model.json"} <= files.keys()
    for name, content in files.items():
        rest = content.replace(clip.encode(), b"")
        assert not any(bytes(folder) in rest for folder in (CHECKOUT, tmp_path.parent, Path(sys.prefix))), name
