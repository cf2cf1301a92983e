"""Score matrices as `.npz` files: writing a model's, and measuring anyone's."""

import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from czsl_models.core.inputs import positions_among
from czsl_models.core.results import MeasuredMetrics
from czsl_models.data.dataset import Pair, Vocabulary
from czsl_models.errors import InputError
from czsl_models.evaluation.measuring import WorldFigures
from czsl_models.evaluation.metrics import check_both_kinds, warn_if_one_point
from czsl_models.evaluation.ranking import GroupedTopK, Ranking
from czsl_models.evaluation.scoring import check_topk, row_chunks
from czsl_models.io.files import atomic
from czsl_models.saved.model import Filter

REQUIRED = ("scores", "labels", "pairs", "seen")


def score_file(path: Path, topk: int) -> MeasuredMetrics:
    try:
        metrics = score_arrays(_read(path), topk)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    warn_if_one_point(metrics)
    return metrics


def write_scores(
    path: Path,
    chunks: Iterable[torch.Tensor],
    vocabulary: Vocabulary,
    pairs: Sequence[Pair],
    labels: Sequence[Pair],
    only: Filter | None,
) -> None:
    """`chunks` are consecutive rows of [pictures, pairs]. They are written as they come, and never held together."""
    seen = set(vocabulary.seen)
    is_kept = (only.feasibility >= only.threshold).tolist() if only else None
    arrays = {
        "labels": positions_among(pairs, labels).numpy(),
        "pairs": np.array([(vocabulary.states[state], vocabulary.objects[obj]) for state, obj in pairs]),
        "seen": np.array([pair in seen for pair in pairs]),
        "candidates": np.array([not is_kept or is_kept[state][obj] for state, obj in pairs]),
    }
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        with archive.open("scores.npy", "w", force_zip64=True) as file:
            for number, rows in enumerate(chunk.numpy(force=True) for chunk in chunks):
                if number == 0:
                    header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (len(labels), len(pairs))}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(rows.tobytes())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)


def _read(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        cause = "it is not an .npz file, or it is cut short" if path.is_file() else "there is no such file"
        raise InputError(f"{cause}. Give one that numpy.savez wrote.")
    try:
        with np.load(path, allow_pickle=False) as file:
            missing = [key for key in REQUIRED if key not in file]
            if missing:
                raise InputError(f"it lacks the arrays {', '.join(missing)}; it has {', '.join(file) or 'none'}")
            return {key: file[key] for key in (*REQUIRED, "candidates") if key in file}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read ({error}). Save plain arrays, with the names as strings.") from None


def score_arrays(arrays: dict[str, np.ndarray], topk: int) -> MeasuredMetrics:
    scores = arrays["scores"]
    if scores.ndim != 2 or not scores.size or scores.dtype.kind not in "fiu":
        raise InputError(f"scores must be numbers of shape [pictures, pairs], not {scores.dtype} {scores.shape}")
    pictures, columns = scores.shape
    labels = _labels(arrays["labels"], pictures, columns)
    pairs = _pairs(arrays["pairs"], columns)
    seen = _mask("seen", arrays["seen"], columns)
    kept = _mask("candidates", arrays.get("candidates", np.ones(columns)), columns)
    check_topk(topk, int(kept.sum()))

    precision = np.float32 if scores.dtype == np.float32 else np.float64
    chunks = (torch.from_numpy(scores[rows].astype(precision, copy=False)) for rows in row_chunks(pictures, columns))
    masked = chunks if kept.all() else (chunk.masked_fill(~kept, -np.inf) for chunk in chunks)
    groups = GroupedTopK((~seen).long(), 2)  # the seen pairs, and the unseen
    flips = Ranking(masked, labels, pairs, groups, topk).flips(topk)
    check_both_kinds(flips)
    return MeasuredMetrics.model_validate(WorldFigures.of(flips, topk).fields())


def _labels(labels: np.ndarray, pictures: int, columns: int) -> torch.Tensor:
    if labels.shape != (pictures,) or labels.dtype.kind not in "fiu" or not np.isin(labels, range(columns)).all():
        raise InputError(f"labels must be {pictures} column numbers from 0 to {columns - 1}, one for each picture")
    return torch.from_numpy(labels.astype(np.int64))


def _pairs(names: np.ndarray, columns: int) -> torch.Tensor:
    if names.shape != (columns, 2):
        raise InputError(f"pairs must have shape ({columns}, 2), a state and an object a column, not {names.shape}")
    pairs = np.stack([np.unique(side, return_inverse=True)[1] for side in names.T], axis=1)
    if len(np.unique(pairs, axis=0)) < columns:
        raise InputError("pairs names the same pair twice; each column must have its own")
    return torch.from_numpy(pairs)


def _mask(name: str, mask: np.ndarray, columns: int) -> torch.Tensor:
    if mask.shape != (columns,) or mask.dtype.kind not in "bfiu" or not np.isin(mask, (0, 1)).all():
        raise InputError(f"{name} must be {columns} values of true or false, one for each column")
    return torch.from_numpy(mask.astype(bool))
