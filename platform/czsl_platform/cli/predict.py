"""`czsl predict MODEL_DIR PATH...`."""

import csv
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro
from rich import box
from rich.table import Table

from czsl_models.data.dataset import World
from czsl_models.data.findings import printable
from czsl_models.data.splits.export import escape
from czsl_models.errors import InputError
from czsl_platform.cli.output import out, print_json

if TYPE_CHECKING:
    from czsl_platform.workflows.predict import Labelled


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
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
    device: str | None = None,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
    as_csv: Annotated[bool, tyro.conf.arg(name="csv")] = False,
) -> None:
    """Label pictures with a saved model, at the bias and threshold that validation chose.

    Args:
        model_dir: A saved model, such as RUN/best.
        paths: Pictures, and folders of pictures.
        top: How many pairs to give for each picture.
        world: The candidates: the train and test pairs; every pair; or the feasible ones. None is the model's own.
        pairs: Your own candidates, as a table with the columns state and object.
        state_column: That table's column of states, if its header is not a usual one.
        object_column: Its column of objects.
        backbone: Where the model's pretrained weights are, if they have moved.
        device: cpu, cuda or cuda:N. None is a GPU if there is one that works.
        as_json: Print JSON.
        as_csv: Print CSV, with a row for each prediction.
    """
    if (as_json and as_csv) or (world and pairs):
        raise InputError("give only one of " + ("--world and --pairs" if world and pairs else "--json and --csv"))
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}")

    from czsl_models.data.readers.pair_list import PairColumns
    from czsl_platform.workflows.predict import label_files

    columns = PairColumns(state_column=state_column, object_column=object_column)
    entries = label_files(model_dir, paths, top, pairs or world, columns, backbone, device)
    if as_json:
        print_json([{key: value for key, value in asdict(each).items() if value is not None} for each in entries])
    else:
        (_print_csv if as_csv else _print_table)(entries)
    if unread := sum(each.error is not None for each in entries):
        raise InputError(f"{unread} of {len(entries)} pictures could not be read")


def _print_table(entries: "list[Labelled]") -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("picture", "state", "object", "probability", "pair"):
        table.add_column(heading, overflow="fold", justify="right" if heading == "probability" else "left")
    for entry in entries:
        for place, each in enumerate(entry.predictions):
            names = map(printable, ("" if place else entry.path, each.state, each.object))
            kind = "seen" if each.seen else "unseen"
            table.add_row(*names, f"{each.probability:.1%}", kind, style="dim" if place else "")
    out.print(table)


def _print_csv(entries: "list[Labelled]") -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["path", "rank", "state", "object", "probability", "seen", "error"])
    for entry in entries:
        path = escape(printable(entry.path))
        if entry.error:
            table.writerow([path, *[""] * 5, escape(entry.error)])
        for rank, each in enumerate(entry.predictions, 1):
            names = escape(each.state), escape(each.object)
            table.writerow([path, rank, *names, each.probability, str(each.seen).lower(), ""])
