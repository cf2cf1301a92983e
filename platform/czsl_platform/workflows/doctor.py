"""The checks of `czsl doctor`. Each returns what it found, or raises an error that says how to repair it.

Each imports what it needs itself, so that a broken library fails only the checks that use it.
"""

import os
import platform
import shutil
from importlib import import_module
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

from packaging.requirements import Requirement

from czsl_models.data.cache import nearest_existing
from czsl_models.errors import InputError
from czsl_models.io.files import cache_root
from czsl_models.io.uris import is_uri
from czsl_models.version import VERSION
from czsl_platform.cluster.environment import cluster_address
from czsl_platform.runs.config import EXPERIMENT
from czsl_platform.runs.paths import DATABASE, RUNS, check_utf8, persistent_path, sqlite_file, sqlite_uri

MODULES = ("torch", "torchvision", "open_clip", "timm", "ray.train", "ray.tune", "optuna", "mlflow")
SHARED = ("ray", "torch", "open_clip_torch")  # whose versions must be the same on every node
LEAST_CACHE_GB = 1


def check_versions() -> str:
    try:
        needs = [need for need in map(Requirement, requires("czsl") or ()) if not need.marker]  # without the extra
    except PackageNotFoundError:  # a checkout, as in a Ray job
        needs = []
    faults = []
    for need in needs:
        installed = _version(need.name)
        if not _meets(installed, need):
            faults.append(f"{need.name} is {installed}, and czsl needs {need}")
    for module in MODULES:
        try:
            import_module(module)
        except Exception as error:  # a torch and a torchvision that do not match raise RuntimeError
            faults.append(f"{module} cannot be imported ({error})")
    if faults:
        raise InputError(f"{'; '.join(faults)}. Install czsl again, best in a new environment.")
    return ", ".join(f"{name} {number}" for name, number in {"czsl": VERSION, **_shared_versions()}.items())


def check_devices() -> str:
    import torch

    from czsl_models.core.devices import best_device, gpu_faults
    from czsl_models.core.precision import training_dtype

    faults = [f"GPU {number} cannot be used: {fault}" for number, fault in enumerate(gpu_faults()) if fault]
    if faults:
        raise InputError("; ".join(faults))
    gpus = [torch.cuda.get_device_properties(number) for number in range(len(gpu_faults()))]
    if gpus:
        devices = ", ".join(f"{gpu.name} ({gpu.total_memory / 1e9:.0f} GB)" for gpu in gpus)
    else:
        devices = f"no GPU; {torch.get_num_threads()} CPU threads"
    precision = str(training_dtype("auto", best_device())).removeprefix("torch.")
    return f"{devices}, training in {precision}"


def check_cluster(address: str | None, storage: str | None) -> str:
    import ray

    from czsl_platform.cluster.connection import connect
    from czsl_platform.cluster.nodes import ask_every_node, check_lasts
    from czsl_platform.runs.opening import NO_STORAGE

    address = cluster_address(address)
    with connect(address):
        ours = _shared_versions()
        nodes = ask_every_node(_shared_versions)
        for name, theirs in nodes:
            if theirs != ours:
                raise InputError(f"the node {name} has {theirs}, and this one {ours}. Install the same on every node.")
        if not (storage and is_uri(storage)):
            named = Path(storage) if storage and storage != NO_STORAGE else None
            check_lasts(nearest_existing(persistent_path(named or RUNS)), is_storage=named is not None)
        cpus, gpus = (ray.cluster_resources().get(kind, 0) for kind in ("CPU", "GPU"))
    return f"{address or 'a local cluster starts'}: {len(nodes)} node(s), {cpus:g} CPU, {gpus:g} GPU"


def check_storage(storage: str | None) -> str:
    from czsl_platform.runs.opening import open_root

    root = open_root(storage)
    runs = persistent_path(RUNS)
    check_utf8(runs, "Give runs another --out.")
    if not os.access(nearest_existing(runs), os.W_OK):
        raise InputError(f"{runs} cannot be written. Give runs another --out.")
    finding = f"{root.uri if root else runs} can be written; the cache {cache_root()}"
    if not os.access(nearest_existing(cache_root()), os.W_OK):
        if not any(cache_root().glob("*")):
            raise InputError(f"{cache_root()} cannot be written. Set CZSL_CACHE to another folder.")
        return f"{finding} is read-only, and serves only what it holds"
    free = shutil.disk_usage(nearest_existing(cache_root())).free / 1e9
    if free < LEAST_CACHE_GB:
        raise InputError(f"the cache {cache_root()} has {free:.1f} GB free. Free some, or set CZSL_CACHE.")
    return f"{finding} has {free:.0f} GB free"


def check_tracking(given: str | None) -> str:
    from czsl_platform.tracking.client import check_server, open_experiment

    uri = given or os.environ.get("MLFLOW_TRACKING_URI")
    runs = persistent_path(RUNS)
    if uri and not uri.startswith("sqlite:"):
        check_server(uri)
        return f"{uri} answers"
    uri = uri or sqlite_uri(runs / DATABASE)
    file = sqlite_file(uri)
    if not (file and file.exists()):
        return f"the first run will make {file}"
    open_experiment(uri, file.parent, EXPERIMENT)
    return f"{file} opens"


def check_weights(backbone: str) -> str:
    from czsl_models.backbones.load import load_extractor
    from czsl_models.core.devices import best_device

    info = load_extractor(backbone, None, best_device()).info
    return f"{backbone} loads, with the fingerprint {info.fingerprint[:12]}"


def _shared_versions() -> dict[str, str]:
    """Versions without their build suffix, since a head node with no GPU may have another build than the workers."""
    return {"python": platform.python_version().rpartition(".")[0]} | {
        name: _version(name).partition("+")[0] for name in SHARED
    }


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "missing"


def _meets(installed: str, need: Requirement) -> bool:
    return installed != "missing" and need.specifier.contains(installed, prereleases=True)
