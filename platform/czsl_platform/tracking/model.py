"""The winner as an MLflow model, which can be loaded, served and registered."""

import platform
import shutil
from collections.abc import Iterator
from functools import cache
from importlib import resources
from importlib.metadata import version
from importlib.resources.abc import Traversable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import mlflow.pyfunc
import yaml
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, DataType, Map, Object, Property

from czsl_models import upgrade
from czsl_models.io.checksums import digest
from czsl_models.io.files import pack
from czsl_models.saved.files import read_description

NAME = "model"
DIGEST_TAG = "czsl.digest"
SERVED = Path(__file__).with_name("served.py")
CODE, CONDA_ENV, PYTHON_ENV = "code.zip", "conda.yaml", "python_env.yaml"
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
    """Write what MLflow calls a model from code.

    `mlflow.pyfunc.save_model` would spend seconds on reading every installed package's list of files, store this
    machine's paths, and leave threads running.
    """
    shutil.copytree(saved, folder / "artifacts/saved")
    shutil.copyfile(SERVED, folder / SERVED.name)
    with ZipFile(folder / CODE, "w") as code:  # Python imports from it, and a server gets one upload, not hundreds
        for name, source in _sources(resources.files("czsl_models"), "czsl_models"):
            code.writestr(name, source)
    _write_environments(folder)
    mlflow.pyfunc.add_to_model(
        description,
        loader_module="mlflow.pyfunc.loaders.code_model",
        model_code_path=SERVED.name,
        code=CODE,
        conda_env=CONDA_ENV,
        python_env=PYTHON_ENV,
    )
    description.save(folder / "MLmodel")


def _sources(package: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    """The path and the text of each module in a package."""
    for entry in package.iterdir():
        if entry.is_dir():
            yield from _sources(entry, f"{path}/{entry.name}")
        elif entry.name.endswith(".py"):
            yield f"{path}/{entry.name}", entry.read_bytes()


def _write_environments(folder: Path) -> None:
    """Write the files from which pip, virtualenv or conda makes an environment like this one."""
    python = platform.python_version()
    requirements = _pinned_requirements()
    virtualenv = {
        "python": python,
        "build_dependencies": ["pip", "setuptools", "wheel"],
        "dependencies": ["-r requirements.txt"],
    }
    conda = {
        "name": "mlflow-env",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": requirements}],
    }
    (folder / "requirements.txt").write_text("\n".join(requirements))
    (folder / PYTHON_ENV).write_text(yaml.safe_dump(virtualenv))
    (folder / CONDA_ENV).write_text(yaml.safe_dump(conda))


@cache
def _pinned_requirements() -> list[str]:
    """Without a local version, such as torch's +cpu, which PyPI does not have."""
    return [f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS]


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
