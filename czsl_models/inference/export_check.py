"""Running an exported file in ONNX Runtime, beside the model that it was made from."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from czsl_models.data.images import Resize
from czsl_models.inference.candidates import Choices
from czsl_models.inference.export_graph import ACCEPTED, INPUT, PAIRS, UNFAMILIAR, Outputs, label_output

TOLERANCE = 1e-3  # of a probability
# A model that is sure of one pair would meet that with almost any graph, so the logarithms are compared too.
LOG_TOLERANCE = 0.1
SMALLEST = 1e-30  # smaller probabilities count as this one
SMALLEST_IN_A_SET = 1e-4  # ONNX Runtime's sigmoid is exact only to about 1e-7
BATCHES = (1, 3)  # neither is the traced size


class MismatchError(Exception):
    """The file does not give the model's answers."""


class Changes(NamedTuple):
    """For how many of some pictures the file says something else than torch in float32."""

    pictures: int
    labels: dict[str, int]  # by header. A model with no labels has its best `pair` here
    verdicts: int  # the pictures that differ in being unfamiliar, or in anything that is accepted


def open_session(path: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it must be set before the import, or usage data is sent
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # an error is raised, and need not be printed too
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def sample_batches(size: int) -> list[np.ndarray]:
    """Random uint8 batches [batch, size, size, 3], with pictures that range from patches of colour to noise."""
    random = np.random.default_rng(0)
    resize = Resize(size, "whole")
    sides = np.geomspace(2, size, sum(BATCHES)).astype(int)
    coarse = (Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)) for side in sides)
    return np.split(np.stack([np.asarray(resize.apply(picture)) for picture in coarse]), np.cumsum(BATCHES)[:-1])


def run_file(path: Path, batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    session = open_session(path)
    outputs = zip(*(session.run(None, {INPUT: batch}) for batch in batches), strict=True)
    return {output.name: np.concatenate(parts) for output, parts in zip(session.get_outputs(), outputs, strict=True)}


def check_outputs(in_file: dict[str, np.ndarray], outputs: Outputs, choices: Choices) -> float:
    """Compare every output with torch's. Returns the largest difference of a probability, or raises `MismatchError`."""
    strict, lenient = (outputs.of(choices, slack) for slack in (-TOLERANCE, TOLERANCE))
    of_sets = {label_output(column) for column in outputs.chooser.roles.sets}
    differences = []
    for name, expected in strict.items():
        if expected.dtype == torch.bool:
            check_verdicts(name, in_file[name], expected.numpy(), lenient[name].numpy())
        else:
            smallest = SMALLEST_IN_A_SET if name in of_sets else SMALLEST
            differences.append(largest_difference(in_file[name], expected.numpy(), smallest))
    return max(differences)


def count_changes(in_file: dict[str, np.ndarray], in_torch: dict[str, np.ndarray], outputs: Outputs) -> Changes:
    """Count the pictures whose answers differ between the file's outputs and torch's."""

    def differs(name: str) -> np.ndarray:
        """[pictures]. Of probabilities, only the likeliest name counts, or that there is none."""
        ours, theirs = (values[name].reshape(len(values[name]), -1) for values in (in_file, in_torch))
        if ours.dtype != bool:
            ours, theirs = (np.column_stack([rows.argmax(1), rows.any(1)]) for rows in (ours, theirs))
        changed: np.ndarray = (ours != theirs).any(1)
        return changed

    labels = {}
    verdicts = [UNFAMILIAR, ACCEPTED]
    for number, column in enumerate(outputs.rules.columns if outputs.rules else ()):
        if column.kind == "set":
            has_other_names = differs(label_output(number, "chosen"))
            labels[column.header] = has_other_names | differs(label_output(number, "confidence"))
            verdicts.append(label_output(number, "accepted"))
        else:
            labels[column.header] = differs(label_output(number))
    labels = labels or {"pair": differs(PAIRS)}
    has_other_verdict = np.any([differs(name) for name in verdicts if name in in_torch], axis=0)
    pictures = len(next(iter(in_torch.values())))
    return Changes(pictures, {name: int(rows.sum()) for name, rows in labels.items()}, int(has_other_verdict.sum()))


def largest_difference(in_file: np.ndarray, expected: np.ndarray, smallest: float = SMALLEST) -> float:
    """The largest difference between the file's probabilities and torch's. Raises an error if it is too large."""
    if in_file.shape != expected.shape:
        raise MismatchError(f"The graph's output has the shape {in_file.shape}, and torch's has {expected.shape}")
    difference = float(np.abs(in_file - expected).max())
    if not difference <= TOLERANCE:  # which also holds for NaN
        raise MismatchError(f"The graph's probabilities differ from torch's by {difference:.2g}, over {TOLERANCE}")
    log_difference = np.abs(np.log(in_file.clip(smallest)) - np.log(expected.clip(smallest))).max()
    if log_difference > LOG_TOLERANCE:
        raise MismatchError(
            f"The logs of the graph's probabilities differ from torch's by {log_difference:.2g}, over {LOG_TOLERANCE}"
        )
    return difference


def check_verdicts(name: str, in_file: np.ndarray, strict: np.ndarray, lenient: np.ndarray) -> None:
    """Compare an output of booleans with torch's. Where rounding may decide, torch's strict and lenient ones differ."""
    if in_file.shape != strict.shape or ((in_file != strict) & (in_file != lenient)).any():
        raise MismatchError(f"The graph's output `{name}` differs from torch's")
