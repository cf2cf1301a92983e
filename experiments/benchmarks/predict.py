"""`czsl predict` on a CPU, beside ONNX Runtime and OpenVINO on the model's export, and from a new process."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

from czsl_models.core.devices import CPU
from czsl_models.core.model import build_model
from czsl_models.core.model_config import SIGLIP
from czsl_models.core.precision import has_dtype
from czsl_models.data.images import Resize, read_picture
from czsl_models.inference.prediction import Predictor
from czsl_models.saved.model import Precision, SavedModel, save_model
from experiments.benchmarks.commands import CHECKOUT
from experiments.benchmarks.measuring import BenchmarkResult, Timing, race
from experiments.benchmarks.setting import SIZES, Setting, vocabulary_of_size
from experiments.benchmarks.training import Work

PICTURES, PEERS_BATCH, PHOTO = 16, 8, (640, 480)
TARGETS = {  # of the peer's time over czsl's
    ("onnx", "float32"): "at least 1",
    ("onnx", "bfloat16"): "at least 2",
    ("openvino", "float32"): "none",
    ("openvino", "bfloat16"): "at least 0.9",
}
PRINT_PEAK = "from czsl_models.core import devices; print(devices.peak_gb(devices.CPU) or 0)"


def beside_peers(setting: Setting) -> list[BenchmarkResult]:
    """Every side is loaded already, and reads and resizes the files. OpenVINO takes part if it is installed."""
    from czsl_models.inference.export import export_onnx  # here, since only this benchmark needs czsl[export]
    from czsl_models.inference.export_check import open_session

    saved, results = _stack(setting), []
    with TemporaryDirectory() as name:
        files, graph = _write_photos(Path(name), setting.pictures(PICTURES)), Path(name, "model.onnx")
        export_onnx(saved, graph, "open")
        label = partial(_label, saved.model.resize, files)
        onnx = partial(label, partial(open_session(graph).run, None))
        for precision in _precisions():
            predictor = Predictor(replace(saved, precision=precision))
            rivals: dict[str, Work] = {"czsl": partial(predictor.predict, files), "onnx": onnx}
            if find_spec("openvino"):
                rivals["openvino"] = partial(label, _open_vino(graph, precision))
            race(rivals, 1, CPU)  # the first call makes kernels, and allocates memory
            # The peak memory is left out: it is that of this process, which holds every side.
            timings = {
                side: Timing([seconds / len(files) for seconds in timing.seconds])
                for side, timing in race(rivals, setting.repeats, CPU).items()
            }
            for peer in list(rivals)[1:]:
                results.append(
                    BenchmarkResult.ratio(f"a picture in {precision}", timings, peer, "czsl", TARGETS[peer, precision])
                )
    return results


def new_process(setting: Setting) -> list[BenchmarkResult]:
    """The model is in the best precision that the processor has, as after a fit on it."""
    peaks = []
    with TemporaryDirectory() as name:
        save_model(replace(_stack(setting), precision=_precisions()[-1]), Path(name, "model"))
        words = ["predict", str(Path(name, "model")), str(*_write_photos(Path(name), 1)), "--device", "cpu"]

        def predict() -> None:
            printed = _python(f"import czsl_platform; assert not czsl_platform.main({words}); {PRINT_PEAK}")
            peaks.append(float(printed.split()[-1]))

        timings = race({"czsl": predict, "import torch": partial(_python, "import torch")}, setting.repeats, CPU)
    seconds = {side: Timing(timing.seconds) for side, timing in timings.items()}
    work = "one picture, from a new process"
    return [
        BenchmarkResult.ratio(work, seconds, "czsl", "import torch", "at most 2"),
        BenchmarkResult(work, "peak GB", peaks, "1", {}),
    ]


def _stack(setting: Setting) -> SavedModel:
    """At the backbone's own size, with as many names as UT-Zappos. It is not fitted, which changes no time."""
    settings = setting.settings("stack", SIGLIP).replace({"model.text": "names"})
    model = build_model(settings, vocabulary_of_size(*SIZES["ut-zappos"]), CPU)
    return SavedModel(model, {"closed": 0, "open": 0}, default_world="open")


def _precisions() -> list[Precision]:
    return ["float32", "bfloat16"] if has_dtype(CPU, torch.bfloat16) else ["float32"]


def _write_photos(folder: Path, count: int) -> list[Path]:
    """Smooth colours, which decode about as fast as a photograph."""
    files, random = [folder / f"{number}.jpg" for number in range(count)], np.random.default_rng(0)
    for file in files:
        Image.fromarray(random.integers(256, size=(60, 80, 3), dtype=np.uint8)).resize(PHOTO).save(file)
    return files


def _label(resize: Resize, files: list[Path], run: Callable[[dict[str, np.ndarray]], object]) -> None:
    for start in range(0, len(files), PEERS_BATCH):
        pictures = [np.asarray(resize.apply(read_picture(file))) for file in files[start : start + PEERS_BATCH]]
        run({"pictures": np.stack(pictures)})


def _open_vino(graph: Path, precision: Precision) -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # which would report usage
    import openvino

    options = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
    }
    return openvino.Core().compile_model(graph, "CPU", options)


def _python(code: str) -> str:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (CHECKOUT, CHECKOUT / "platform")))}
    return subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
