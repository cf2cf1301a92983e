"""The winner as an MLflow model, which can be loaded, served and registered."""

import shutil
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, DataType, Map, Object, Property

import czsl_models
from czsl_models import upgrade
from czsl_models.io.checksums import digest
from czsl_models.io.files import pack
from czsl_models.saved.files import read_description

NAME = "model"
DIGEST_TAG = "czsl.digest"
SERVED = Path(__file__).with_name("served.py")
REQUIREMENTS = (
    *("filelock", "huggingface-hub", "joblib", "mlflow", "numpy", "open-clip-torch", "pillow", "pydantic", "rich"),
    *("safetensors", "timm", "tokenizers", "torch", "torchvision", "sentencepiece", "transformers", "pi-heif"),
    *("scipy", "tenacity"),
)
KINDS = {"state": DataType.string, "object": DataType.string, "probability": DataType.double, "seen": DataType.boolean}


def log_model(saved: Path, client: MlflowClient, run: Run) -> None:
    """Log the saved model in the folder `saved` under a run, unless the run has this very one."""
    files_digest = digest(b"".join(pack(saved).values()))
    experiment, run_id = run.info.experiment_id, run.info.run_id
    query = f"source_run_id = '{run_id}' AND tags.`{DIGEST_TAG}` = '{files_digest}'"
    matches = client.search_logged_models([experiment], query)
    logged = matches[0] if matches else client.create_logged_model(experiment, NAME, run_id, {DIGEST_TAG: files_digest})
    if logged.status == "READY":
        return
    world = upgrade.model_description(read_description(saved))["default_world"]
    description = Model(NAME, run_id, signature=_signature(world), model_id=logged.model_id)
    with TemporaryDirectory(prefix="czsl-") as folder:
        _write_model(Path(folder), saved, description)
        client.log_model_artifacts(logged.model_id, folder)
    earlier = run.outputs.model_outputs if run.outputs else []  # the winners before a search was extended
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=len(earlier))])
    client.finalize_logged_model(logged.model_id, "READY")


def _write_model(folder: Path, saved: Path, description: Model) -> None:
    """Write the model's files, with a copy of `czsl_models`.

    That copy must be a folder, and not an archive. A script that loads the model before it imports czsl runs on it,
    takes its digest, and sends it to a cluster.
    """
    # If `save_model` got the signature itself, it would want an example, and load the backbone once more to run it.
    mlflow.pyfunc.save_model(
        folder,
        python_model=str(SERVED),
        code_paths=[str(Path(czsl_models.__file__).parent)],
        pip_requirements=list(_pinned_requirements()),
        mlflow_model=description,
    )
    shutil.copytree(saved, folder / "artifacts/saved")  # MLflow's own copying leaves threads running
    # MLflow stores the file's path on this machine, and reads only its name.
    description.flavors["python_function"]["model_code_path"] = SERVED.name
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)  # which holds that path too
    description.save(folder / "MLmodel")


@cache
def _pinned_requirements() -> tuple[str, ...]:
    """Without a local version, such as torch's +cpu, which PyPI does not have."""
    return tuple(f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS)


def _signature(world: str) -> ModelSignature:
    prediction = Object([Property(name, kind, required=name != "state") for name, kind in KINDS.items()])
    label = Object(
        [
            Property("name", DataType.string, required=False),
            Property("probability", DataType.double),
            Property("accepted", DataType.boolean, required=False),
            Property("names", Array(DataType.string), required=False),  # this and the next two are a set's
            Property("probabilities", Map(DataType.double), required=False),
            Property("accepted_names", Array(DataType.string), required=False),
        ]
    )
    optional: dict[str, Any] = {
        "error": DataType.string,
        "labels": Map(label),
        "unfamiliar": DataType.boolean,
        "accepted": DataType.boolean,
        "warning": DataType.string,
    }
    outputs: list[Any] = [
        ColSpec(Array(prediction), "predictions"),
        *(ColSpec(kind, name, required=False) for name, kind in optional.items()),
    ]
    params = [
        ParamSpec("top", DataType.long, 3),
        ParamSpec("world", DataType.string, world),
        ParamSpec("precision", DataType.double, 0.0),
    ]
    return ModelSignature(Schema([ColSpec(DataType.binary, "image")]), Schema(outputs), ParamSchema(params))
