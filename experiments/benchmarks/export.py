"""An exported model beside `czsl predict`, on a CPU."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from czsl_models.core.devices import CPU
from czsl_models.core.inputs import ROWS_AT_ONCE
from czsl_models.core.model import build_model
from czsl_models.core.model_config import SIGLIP
from czsl_models.core.saving import SavedModel, save_model
from czsl_models.data.images import Resize, read_picture
from czsl_models.inference.prediction import Predictor
from experiments.benchmarks import commands
from experiments.benchmarks.measuring import Result, Timing, race
from experiments.benchmarks.setting import Setting
from experiments.benchmarks.siglip import CPU_SIZE
from experiments.benchmarks.training import Work

PHOTO = (480, 640, 3)


def beside_predict(setting: Setting) -> list[Result]:
    """EVA with its defaults, in UT-Zappos' open world. Both sides read and resize the files."""
    from czsl_models.inference.export import export_onnx  # here, since only this benchmark needs czsl[export]
    from czsl_models.inference.export_check import open_session

    settings = setting.settings("eva", SIGLIP).replace({"pictures.size": None if setting.backbone else CPU_SIZE})
    model = build_model(settings, setting.pairs("ut-zappos")[0], CPU)
    saved = SavedModel(model, {"closed": 0, "open": 0}, default_world="open")
    with TemporaryDirectory() as name:
        folder = Path(name)
        save_model(saved, folder / "model")
        export_onnx(saved, folder / "model.onnx", "open")
        files = _write_photos(folder, setting.pictures(ROWS_AT_ONCE))
        shutil.copy(files[0], folder / "new.jpg")
        session, predictor = open_session(folder / "model.onnx"), Predictor(saved)
        predictor.predict(files[:1])  # the first call encodes the prompts
        races = {
            work: race(
                {"predict": partial(predictor.predict, some), "onnx": partial(_label, session, model.resize, some)},
                setting.repeats,
                CPU,
            )
            for work, some in {"one picture, loaded": files[:1], f"{len(files)} pictures, loaded": files}.items()
        }
        with patch.dict(os.environ, CUDA_VISIBLE_DEVICES="", ORT_DISABLE_TELEMETRY="1"):
            races["one picture, from a new process"] = race(_new_processes(folder), setting.repeats, CPU)
    # The peak memory is left out: it is that of this process, which holds both sides.
    seconds = {work: {side: Timing(each.seconds) for side, each in sides.items()} for work, sides in races.items()}
    return [Result.ratio(work, timings, "predict", "onnx", "none") for work, timings in seconds.items()]


def _write_photos(folder: Path, count: int) -> list[Path]:
    files, random = [folder / f"{number}.jpg" for number in range(count)], np.random.default_rng(0)
    for file in files:
        Image.fromarray(random.integers(256, size=PHOTO, dtype=np.uint8)).save(file)
    return files


def _label(session: Any, resize: Resize, files: list[Path]) -> None:
    session.run(None, {"pictures": np.stack([np.asarray(resize.apply(read_picture(file))) for file in files])})


def _new_processes(folder: Path) -> dict[str, Work]:
    """`czsl predict`, and the Python example of `docs/export.md`."""
    example = re.findall(r"```python\n(.*?)```", (commands.CHECKOUT / "docs/export.md").read_text(), re.DOTALL)[0]
    return {
        "predict": partial(commands.run_czsl, "predict", folder / "model", folder / "new.jpg"),
        "onnx": partial(subprocess.check_output, [sys.executable, "-c", example], cwd=folder),
    }
