"""Running an exported file in ONNX Runtime, beside the model that it was made from."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from czsl_models.data.images import Resize
from czsl_models.inference.export_graph import INPUT

TOLERANCE = 1e-3  # of a probability
# A model that is sure of one pair would meet that with almost any graph, so the logarithms are compared too.
LOG_TOLERANCE, SMALLEST = 0.1, 1e-30
BATCHES = (1, 3)  # neither is the traced size


class MismatchError(Exception):
    """The file does not give the model's answers."""


def open_session(path: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it must be set before the import, or usage data is sent
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # an error is raised, and need not be printed too
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def sample_batches(size: int) -> list[np.ndarray]:
    """Random uint8 batches [batch, size, size, 3], with pictures that range from patches of colour to noise."""
    random, resize = np.random.default_rng(0), Resize(size, "whole")
    sides = np.geomspace(2, size, sum(BATCHES)).astype(int)
    coarse = (Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)) for side in sides)
    return np.split(np.stack([np.asarray(resize.apply(each)) for each in coarse]), np.cumsum(BATCHES)[:-1])


def run_file(path: Path, batches: list[np.ndarray]) -> dict[str, np.ndarray]:
    session = open_session(path)
    outputs = zip(*(session.run(None, {INPUT: batch}) for batch in batches), strict=True)
    return {each.name: np.concatenate(parts) for each, parts in zip(session.get_outputs(), outputs, strict=True)}


def largest_difference(found: np.ndarray, wanted: np.ndarray) -> float:
    """The largest difference between the file's probabilities and torch's. Raises an error if it is too large."""
    if found.shape != wanted.shape:
        raise MismatchError(f"The graph's output has the shape {found.shape}, and torch's has {wanted.shape}")
    difference = float(np.abs(found - wanted).max())
    if not difference <= TOLERANCE:  # which also holds for NaN
        raise MismatchError(f"The graph's probabilities differ from torch's by {difference:.2g}, over {TOLERANCE}")
    log_difference = np.abs(np.log(found.clip(SMALLEST)) - np.log(wanted.clip(SMALLEST))).max()
    if log_difference > LOG_TOLERANCE:
        raise MismatchError(
            f"The logs of the graph's probabilities differ from torch's by {log_difference:.2g}, over {LOG_TOLERANCE}"
        )
    return difference


def check_verdicts(name: str, in_file: np.ndarray, strict: np.ndarray, lenient: np.ndarray) -> None:
    """Compare an output of booleans with torch's. Where rounding may decide, torch's strict and lenient ones differ."""
    if in_file.shape != strict.shape or ((in_file != strict) & (in_file != lenient)).any():
        raise MismatchError(f"The graph's output `{name}` differs from torch's")
