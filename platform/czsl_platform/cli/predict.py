"""`czsl predict MODEL_DIR PATH...`."""

import csv
import logging
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro
from rich import box
from rich.table import Table

import czsl_models
from czsl_models.data.dataset import World
from czsl_models.data.findings import printable
from czsl_models.data.splits.export import escape
from czsl_models.errors import InputError
from czsl_models.io.progress import progress
from czsl_platform.cli.output import out, print_json

if TYPE_CHECKING:
    from PIL.Image import Image

Entry = dict[str, Any]  # {path, predictions}, and `error` for a picture that cannot be read


def main(argv: list[str]) -> None:
    tyro.cli(predict, prog="czsl predict", args=argv, config=[tyro.conf.FlagCreatePairsOff])


def predict(
    model_dir: Path,
    paths: Annotated[list[Path], tyro.conf.arg(metavar="PATH...")],
    /,
    top: int = 3,
    world: World | None = None,
    pairs: Path | None = None,
    state_column: str | None = None,
    object_column: str | None = None,
    backbone: str | None = None,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
    as_csv: Annotated[bool, tyro.conf.arg(name="csv")] = False,
) -> None:
    """Label pictures with a saved model, at the bias and threshold that validation chose.

    Args:
        model_dir: A saved model, such as RUN/best.
        paths: Pictures, and folders of pictures.
        top: How many pairs to give for each picture.
        world: The candidates: the train and test pairs; every pair; or, by default, the feasible ones.
        pairs: Your own candidates, as a table with the columns state and object.
        state_column: That table's column of states, if its header is not a usual one.
        object_column: Its column of objects.
        backbone: Where the model's pretrained weights are, if they have moved.
        as_json: Print JSON.
        as_csv: Print CSV, with a row for each prediction.
    """
    if (as_json and as_csv) or (world and pairs):
        raise InputError("give only one of " + ("--world and --pairs" if world and pairs else "--json and --csv"))
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}")

    from czsl_models.data.readers.folders import find_pictures
    from czsl_models.data.readers.pair_list import PairColumns, read_pairs

    files = [file for path in paths for file in (list(find_pictures(path)) or [path] if path.is_dir() else [path])]
    if not files:
        raise InputError("name some pictures, or folders of pictures, after the model")
    predictor = czsl_models.load(model_dir, backbone=backbone)
    columns = PairColumns(state_column=state_column, object_column=object_column)
    candidates = read_pairs(pairs, columns, predictor.states, predictor.objects) if pairs else world or "feasible"
    entries: list[Entry] = [{"path": str(file), "predictions": []} for file in files]
    found = predictor.predict(_readable(entries), top, candidates)
    for entry, predictions in zip((entry for entry in entries if "error" not in entry), found, strict=True):
        entry["predictions"] = list(map(asdict, predictions))
    (print_json if as_json else _print_csv if as_csv else _print_table)(entries)
    if len(found) < len(entries):
        raise InputError(f"{len(entries) - len(found)} of {len(entries)} pictures could not be read")


def _readable(entries: list[Entry]) -> Iterator["Image"]:
    from czsl_models.data.images import PictureError, read_picture

    with progress("Labelling pictures", len(entries)) as advance:
        for entry in entries:
            path = Path(entry["path"])
            try:
                if path.is_dir():
                    raise PictureError(path, "no picture was found in this folder")
                yield read_picture(path)
            except PictureError as error:
                entry["error"] = error.reason
                logging.getLogger(__name__).warning(str(error))
            advance(1)


def _print_table(entries: list[Entry]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("picture", "state", "object", "probability", "pair"):
        table.add_column(heading, overflow="fold", justify="right" if heading == "probability" else "left")
    for entry in entries:
        for place, each in enumerate(entry["predictions"]):
            names = map(printable, ("" if place else entry["path"], each["state"], each["object"]))
            kind = "seen" if each["seen"] else "unseen"
            table.add_row(*names, f"{each['probability']:.1%}", kind, style="dim" if place else "")
    out.print(table)


def _print_csv(entries: list[Entry]) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["path", "rank", "state", "object", "probability", "seen", "error"])
    for entry in entries:
        path = escape(printable(entry["path"]))
        if "error" in entry:
            table.writerow([path, *[""] * 5, escape(entry["error"])])
        for rank, each in enumerate(entry["predictions"], 1):
            names = escape(each["state"]), escape(each["object"])
            table.writerow([path, rank, *names, each["probability"], str(each["seen"]).lower(), ""])
