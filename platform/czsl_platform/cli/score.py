"""`czsl score FILE.npz`."""

from pathlib import Path

import tyro

from czsl_platform.cli.output import print_json
from czsl_platform.cli.results import print_metrics
from czsl_platform.runs.records import Figures


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def score(file: Path, /, topk: int = 1, json: bool = False) -> None:
    """The metrics of a score matrix.

    Args:
        file: An .npz with scores [pictures, pairs], labels [pictures], pairs [pairs, 2], seen [pairs] and, if some
            columns do not compete, candidates [pairs].
        topk: A picture is a hit if its label is among this many best pairs.
        json: Print the metrics as JSON.
    """
    from czsl_models.evaluation.score_file import score_file

    metrics = score_file(file, topk)
    if json:
        print_json(metrics.model_dump())
    else:
        print_metrics(str(file), Figures(**metrics.model_dump()))
