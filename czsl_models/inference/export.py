"""A saved model as an ONNX file, from uint8 pictures to probabilities. It needs the extra `export`."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb

import numpy as np
import onnx_ir
import torch
from torch import Tensor

from czsl_models.core.memory import is_out_of_memory
from czsl_models.core.saving import SavedModel
from czsl_models.core.tagger import embed_pictures
from czsl_models.errors import InputError, check_is_new
from czsl_models.inference.candidates import Among, Chooser, Probabilities, checked_scores
from czsl_models.inference.export_check import TOLERANCE, check_verdicts, largest_difference, run_file, sample_batches
from czsl_models.inference.export_graph import OUTPUT, trace
from czsl_models.io.disk import naming_full_disk
from czsl_models.outputs import new_file
from czsl_models.version import VERSION

METADATA_KEY, METADATA_VERSION = "czsl", 1
WEIGHTS_INSIDE = 1_900_000_000  # bytes. A protobuf message holds 2 GiB, with the nodes and the names
REASON_LENGTH = 600

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    files: list[Path]  # the graph, and then its weights if they did not fit in it
    pairs: int
    difference: float  # the largest from torch's probabilities, in the check


@torch.no_grad()
def export_onnx(
    saved: SavedModel, out: Path, among: Among, precision: float | None = None, weights_inside: int = WEIGHTS_INSIDE
) -> Exported:
    """Export a model that is on the CPU. `out` appears only if ONNX Runtime reproduces torch's answers."""
    with naming_full_disk(out.parent.absolute()), new_file(out) as folder:
        chooser, size = Chooser(saved, among), saved.model.resize.size
        thresholds = None if precision is None else chooser.thresholds(precision)

        def probabilities_of(pictures: Tensor) -> Probabilities:
            return chooser.of_inputs(*embed_pictures(chooser.first.model, pictures.permute(0, 3, 1, 2)))

        def outputs_of(probabilities: Probabilities) -> dict[str, Tensor]:
            return _shares(chooser, probabilities, bool(saved.tagger)) | _verdicts(probabilities, thresholds)

        # Torch runs first, so that whatever a model encodes only when it is needed is a constant in the graph.
        logger.info(f"Running the model with {len(chooser.columns):,} candidates")
        batches = sample_batches(size)
        expected = probabilities_of(torch.from_numpy(np.concatenate(batches)))
        checked_scores(expected.log_of_pairs)

        with _refusing(saved, "its code cannot be turned into a graph"):
            graph = trace(lambda pictures: outputs_of(probabilities_of(pictures)), list(outputs_of(expected)), size)
        about = _metadata(chooser, among) | _about_labels(saved, chooser, precision)
        graph.metadata_props[METADATA_KEY] = json.dumps(about)
        logger.info("Writing the file")
        files = _save(graph, folder / out.name, weights_inside)  # under their final names, which the graph stores
        logger.info("Checking it in ONNX Runtime")
        with _refusing(saved, "its graph failed the check in ONNX Runtime"):
            in_file, shares = run_file(files[0], batches), _shares(chooser, expected, bool(saved.tagger))
            difference = max(largest_difference(in_file[name], shares[name].numpy()) for name in shares)
            strict, lenient = (_verdicts(expected, thresholds, slack) for slack in (-TOLERANCE, TOLERANCE))
            for name in strict:
                check_verdicts(name, in_file[name], strict[name].numpy(), lenient[name].numpy())

        targets = [out.with_name(file.name) for file in files]
        for target in targets:
            check_is_new(target)
        for file, target in reversed(list(zip(files, targets, strict=True))):  # the graph last
            file.replace(target)
    if precision is not None:
        chooser.warn_of_unreached(precision)
    return Exported(targets, len(chooser.columns), difference)


def _shares(chooser: Chooser, probabilities: Probabilities, has_labels: bool) -> dict[str, Tensor]:
    """The graph's outputs of probabilities, by name."""
    log_of_pairs = probabilities.log_of_pairs
    if len(chooser.columns) < len(chooser.first.pairs):
        log_of_pairs = log_of_pairs[:, chooser.columns]
    outputs = {OUTPUT: log_of_pairs.exp().float()}
    if has_labels:
        outputs |= {f"label_{number}": of_names.float() for number, of_names in enumerate(probabilities.labels)}
    return outputs


def _verdicts(probabilities: Probabilities, thresholds: list[float] | None, slack: float = 0.0) -> dict[str, Tensor]:
    """The graph's outputs of booleans, by name. With `slack`, a picture needs so much less to pass each limit."""
    outputs = {}
    if probabilities.familiarity is not None:
        probabilities = probabilities._replace(familiarity=probabilities.familiarity + slack)
    if probabilities.unfamiliar is not None:
        outputs["unfamiliar"] = probabilities.unfamiliar
    if thresholds:
        outputs["accepted"] = probabilities.accepted([threshold - slack for threshold in thresholds])
    return outputs


def _metadata(chooser: Chooser, among: Among) -> dict[str, object]:
    model, candidates = chooser.first.model, list(map(chooser.candidate, chooser.columns.tolist()))
    return {
        "format_version": METADATA_VERSION,
        "czsl_version": VERSION,
        "model": model.settings.model.name,
        "world": among if isinstance(among, str) else None,
        "size": model.resize.size,
        "shorter_side": model.resize.shorter_side,
        "resample": model.resize.resample,
        "pairs": [(state, obj) for state, obj, _ in candidates],
        "seen": [seen for *_, seen in candidates],
    }


def _about_labels(saved: SavedModel, chooser: Chooser, precision: float | None) -> dict[str, object]:
    if not saved.tagger:
        return {}
    *of_labels, of_pair = (
        [(each.bound / 100, each.probability) for each in own if chooser.has_every_pair]
        for own in saved.tagger.rules.thresholds
    )
    labels = [
        {"header": header, "output": f"label_{number}", "names": names, "thresholds": own}
        for number, (header, names, own) in enumerate(zip(chooser.headers, chooser.names, of_labels, strict=True))
    ]
    return {"labels": labels, "pair_thresholds": of_pair, "precision": precision}


def _save(graph: onnx_ir.Model, path: Path, weights_inside: int) -> list[Path]:
    weights = sum(value.const_value.nbytes for value in graph.graph.initializers.values() if value.const_value)
    beside = f"{path.name}.data" if weights > weights_inside else None
    onnx_ir.save(graph, path, format="protobuf", external_data=beside)
    return [path, path.with_name(beside)] if beside else [path]


@contextmanager
def _refusing(saved: SavedModel, fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # torch, the exporter, ONNX Runtime and the model's own code each have their types
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"the model {saved.model.settings.model.name} cannot be exported: {fault}.\n"
            f"{_reason(error, type(saved.model).__module__)}\n"
            "A graph cannot branch or loop on the pictures, draw random numbers, or compute outside torch. "
            "`czsl predict` still runs this model."
        ) from error


def _reason(error: BaseException, module: str) -> str:
    """The root cause's first paragraph, and the last line that ran in the model's own module."""
    while error.__cause__:
        error = error.__cause__
    reason = re.split(r"\n\s*\n|\nUser stack", str(error).strip())[0][:REASON_LENGTH] or type(error).__name__
    own = [(frame, line) for frame, line in walk_tb(error.__traceback__) if frame.f_globals.get("__name__") == module]
    return "\n".join([reason, *(f"That was in {frame.f_code.co_qualname}, line {line}." for frame, line in own[-1:])])
