"""Who started a run, from what program, and on what data, in the forms that MLflow's UI reads."""

import json
import os
import sys
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.tracking.context.default_context import DefaultRunContext

from czsl_models.data.findings import printable
from czsl_models.io.uris import is_uri
from czsl_platform.runs.info import RunInfo


def source_tags(info: RunInfo) -> dict[str, str]:
    """The user, czsl's commit, and the script. In place of a script, the notebook, or else the function called."""
    script = Path("".join(sys.argv[:1]))
    if script.is_file() and not script.name.startswith("ipykernel"):
        name = str(script.absolute())
    else:
        name = os.environ.get("JPY_SESSION_NAME") or "".join(info.commands[-1:]).partition("(")[0]
    tags = {**DefaultRunContext().tags(), "mlflow.source.name": printable(name)}
    commit = info.versions.get("commit", "").removesuffix("-dirty")
    return tags | ({"mlflow.source.git.commit": commit} if commit else {})


def data_input(info: RunInfo) -> DatasetInput:
    source = info.source or info.data.name
    kind = source.partition(":")[0] if is_uri(source) else "local"
    dataset = Dataset(info.data.name, info.data.fingerprint[:32], kind, json.dumps({"uri": source}))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
