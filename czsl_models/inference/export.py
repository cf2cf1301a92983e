"""A saved model as an ONNX file, from uint8 pictures to probabilities. It needs the extra `export`."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb

import numpy as np
import onnx_ir
import torch
from torch import Tensor

from czsl_models.core.out_of_memory import is_out_of_memory
from czsl_models.errors import InputError, check_is_new
from czsl_models.inference.candidates import Among, Choices, Chooser, checked_scores
from czsl_models.inference.export_check import Changes, check_outputs, count_changes, run_file, sample_batches
from czsl_models.inference.export_graph import METADATA_KEY, Outputs, round_weights, trace
from czsl_models.io.disk import naming_full_disk
from czsl_models.io.progress import progress
from czsl_models.output_locks import new_file
from czsl_models.saved.model import SavedModel
from czsl_models.saved.tagger import embed_pictures

WEIGHTS_INSIDE = 1_900_000_000  # bytes. A protobuf message holds 2 GiB, with the nodes and the names
REASON_LENGTH = 600
PICTURES_AT_ONCE = 8  # of the user's own, in the check

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    files: list[Path]  # the graph, and then its weights if they did not fit in it
    pairs: int
    difference: float  # the largest from torch's probabilities on generated pictures, before any rounding to 8 bits
    changes: Changes | None  # on the user's pictures, if there were any


@torch.no_grad()
def export_onnx(
    saved: SavedModel,
    out: Path,
    among: Among,
    precision: float | None = None,
    *,
    int8: bool = False,
    pictures: Sequence[np.ndarray] = (),
    weights_inside: int = WEIGHTS_INSIDE,
) -> Exported:
    """Export a model that is on the CPU. `out` appears only if ONNX Runtime reproduces torch's answers.

    Args:
        saved: The model.
        out: A new file.
        among: The candidates.
        precision: For the outputs that say what is accepted. Without it there are none.
        int8: Round the weights to 8 bits, once the graph has passed its check.
        pictures: Each uint8 [size, size, 3]. The answers that the final file changes are counted on these.
        weights_inside: Weights of more bytes go into a second file.
    """
    with naming_full_disk(out.parent.absolute()), new_file(out) as folder:
        chooser = Chooser(saved, among)
        size = saved.model.resize.size
        outputs = Outputs(chooser, saved.tagger.rules if saved.tagger else None, precision)

        # Torch runs first, so that whatever a model encodes only when it is needed is a constant in the graph.
        with_candidates = f" with {len(chooser.candidates):,} candidates" if chooser.roles.attributes else ""
        logger.info(f"Running the model{with_candidates}")
        batches = sample_batches(size)
        expected = _choices(chooser, torch.from_numpy(np.concatenate(batches)))
        checked_scores(expected.probabilities.log_of_pairs)
        names = list(outputs.of(expected))

        with _refusing(saved, "its code cannot be turned into a graph"):
            graph = trace(lambda batch: outputs.of(_choices(chooser, batch)), names, size)
        graph.metadata_props[METADATA_KEY] = json.dumps(outputs.metadata(among) | {"int8": int8})
        logger.info("Writing the file")
        files = _save(graph, folder / out.name, weights_inside)  # under their final names, which the graph stores
        logger.info("Checking it in ONNX Runtime")
        with _refusing(saved, "its graph failed the check in ONNX Runtime"):
            difference = check_outputs(run_file(files[0], batches), outputs, expected)
        if int8:
            logger.info("Rounding its weights to 8 bits")
            round_weights(graph)
            files = _save(graph, files[0], weights_inside)
            run_file(files[0], batches)  # rounding changes the answers, but the file must run
        changes = _changes(files[0], outputs, pictures) if pictures else None

        targets = _move_beside(files, out)
    if precision is not None:
        chooser.warn_of_unreached(precision)
    return Exported(targets, len(chooser.candidates), difference, changes)


def _move_beside(files: list[Path], out: Path) -> list[Path]:
    """Move the files into the folder of `out`. The graph goes last, so that it never lacks its weights."""
    targets = [out.with_name(file.name) for file in files]
    for target in targets:
        check_is_new(target)
    for file in reversed(files):
        file.replace(out.with_name(file.name))
    return targets


def _choices(chooser: Chooser, pictures: Tensor) -> Choices:
    """For uint8 [batch, size, size, 3]."""
    return chooser.of_inputs(*embed_pictures(chooser.first.model, pictures.permute(0, 3, 1, 2)))


def _changes(file: Path, outputs: Outputs, pictures: Sequence[np.ndarray]) -> Changes:
    parts = []

    def batches() -> Iterator[np.ndarray]:
        with progress("Comparing its answers with the model's", len(pictures)) as advance:
            for start in range(0, len(pictures), PICTURES_AT_ONCE):
                batch = np.stack(pictures[start : start + PICTURES_AT_ONCE])
                parts.append(outputs.of(_choices(outputs.chooser, torch.from_numpy(batch))))
                yield batch
                advance(len(batch))

    in_file = run_file(file, batches())
    in_torch = {name: torch.cat([part[name] for part in parts]).numpy() for name in in_file}
    return count_changes(in_file, in_torch, outputs)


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
    lines = [(frame, line) for frame, line in walk_tb(error.__traceback__) if frame.f_globals.get("__name__") == module]
    if not lines:
        return reason
    frame, line = lines[-1]
    return f"{reason}\nThat was in {frame.f_code.co_qualname}, line {line}."
