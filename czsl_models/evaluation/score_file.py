"""The metrics of anyone's score matrix, stored as an `.npz` file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch

from czsl_models.core.results import Metrics
from czsl_models.errors import InputError
from czsl_models.evaluation.flips import Ranking
from czsl_models.evaluation.grouped_topk import GroupedTopK
from czsl_models.evaluation.metrics import compute_metrics, warn_if_one_point
from czsl_models.evaluation.scoring import check_topk, row_chunks

REQUIRED = ("scores", "labels", "pairs", "seen")


def score_file(path: Path, topk: int) -> Metrics:
    try:
        metrics = score_arrays(_read(path), topk)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    warn_if_one_point(metrics)
    return metrics


def _read(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        cause = "it is not an .npz file, or it is cut short" if path.is_file() else "there is no such file"
        raise InputError(f"{cause}. Give one that numpy.savez wrote.")
    try:
        with np.load(path, allow_pickle=False) as file:
            if missing := [key for key in REQUIRED if key not in file]:
                raise InputError(f"it lacks the arrays {', '.join(missing)}; it has {', '.join(file) or 'none'}")
            return {key: file[key] for key in (*REQUIRED, "candidates") if key in file}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read ({error}). Save plain arrays, with the names as strings.") from None


def score_arrays(arrays: dict[str, np.ndarray], topk: int) -> Metrics:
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
    return compute_metrics(Ranking(masked, labels, pairs, GroupedTopK((~seen).long(), 2), topk).flips(topk), topk)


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
