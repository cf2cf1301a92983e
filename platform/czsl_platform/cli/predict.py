"""`czsl predict MODEL_DIR PATH...`."""

import csv
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from czsl_models.data.dataset import World
from czsl_models.data.findings import printable
from czsl_models.data.splits.export import escape
from czsl_models.errors import InputError
from czsl_platform.cli.long_table import Column, print_long_table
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
    path_column: str | None = None,
    pictures_in: str | None = None,
    backbone: str | None = None,
    device: str | None = None,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
    as_csv: Annotated[bool, tyro.conf.arg(name="csv")] = False,
) -> None:
    """Label pictures with a saved model, at the bias and threshold that validation chose.

    Args:
        model_dir: A saved model, such as RUN/best.
        paths: Pictures, folders or archives of pictures, and tables that list pictures.
        top: How many pairs to give for each picture.
        world: The candidates: the train and test pairs; every pair; or the feasible ones. None is the model's own.
        pairs: Your own candidates, as a table with the columns state and object.
        state_column: That table's column of states, if its header is not a usual one.
        object_column: Its column of objects.
        path_column: In a table of pictures, the column of paths, if its header is not a usual one.
        pictures_in: The folder or archive that those paths start from, if that is not the table's own.
        backbone: Where the model's pretrained weights are, if they have moved.
        device: cpu, cuda or cuda:N. None is a GPU if there is one that works.
        as_json: Print JSON.
        as_csv: Print CSV, with a row for each prediction.
    """
    if (as_json and as_csv) or (world and pairs):
        raise InputError("give only one of " + ("--world and --pairs" if world and pairs else "--json and --csv"))
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}")

    from czsl_models.data.readers.columns import PathColumn
    from czsl_models.data.readers.pair_list import PairColumns
    from czsl_platform.workflows.predict import label_files

    columns = PairColumns(state_column=state_column, object_column=object_column)
    listed = PathColumn(path_column=path_column, pictures_in=pictures_in)
    entries = label_files(model_dir, paths, listed, top, pairs or world, columns, backbone, device)
    if as_json:
        print_json([{key: value for key, value in asdict(each).items() if value is not None} for each in entries])
    else:
        (_print_csv if as_csv else _print_table)(entries)
    if unread := sum(each.error is not None for each in entries):
        raise InputError(f"{unread} of {len(entries)} pictures could not be read")


def _print_table(entries: "list[Labelled]") -> None:
    rows = [(entry.path, place, each) for entry in entries for place, each in enumerate(entry.predictions)]
    columns = [
        Column("picture", ["" if place else printable(path) for path, place, _ in rows]),
        Column("state", [printable(each.state) for _, _, each in rows]),
        Column("object", [printable(each.object) for _, _, each in rows]),
        Column("probability", [f"{each.probability:.1%}" for _, _, each in rows], is_right_aligned=True),
        Column("pair", ["seen" if each.seen else "unseen" for _, _, each in rows]),
    ]
    print_long_table(out, columns, is_dim=[place > 0 for _, place, _ in rows])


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
