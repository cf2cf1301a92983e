"""`czsl predict MODEL_DIR PATH...`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from czsl_models.data.dataset import World
from czsl_models.data.findings import printable
from czsl_models.data.label_table import SET_SEPARATOR
from czsl_models.errors import InputError
from czsl_platform.cli import output
from czsl_platform.cli.long_table import PrintedColumn, print_long_table

if TYPE_CHECKING:
    from czsl_models.inference.answers import Answer, AnswerTable, Label

NO_ANSWER, EMPTY_SET = "-", "(none)"


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def predict(
    model_dir: Path,
    paths: Annotated[list[str], tyro.conf.arg(metavar="PATH...")],
    /,
    top: int = 3,
    precision: float | None = None,
    world: World | None = None,
    pairs: Path | None = None,
    state_column: str | None = None,
    object_column: str | None = None,
    path_column: str | None = None,
    id_column: str | None = None,
    pictures_in: str | None = None,
    backbone: str | None = None,
    device: str | None = None,
    address: str | None = None,
    gpus_per_worker: Literal["auto"] | float = "auto",
    cpus_per_worker: int | None = None,
    out: str | None = None,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
    as_csv: Annotated[bool, tyro.conf.arg(name="csv")] = False,
) -> None:
    """Label pictures with a saved model, at the bias and threshold that validation chose.

    Args:
        model_dir: A saved model, such as RUN/best.
        paths: Pictures, folders or archives of pictures, and tables that list pictures; as paths, or as URIs.
        top: How many pairs to give for each picture; or for a model with no pairs, how many names.
        precision: Mark the answers that can be accepted if this share of them is to be right, such as 0.95.
        world: The candidates: the train and test pairs; every pair; or the feasible ones. None is the model's own.
        pairs: Your own candidates, as a table with the columns state and object.
        state_column: That table's column of states, if its header is not a usual one.
        object_column: Its column of objects.
        path_column: In a table of pictures, the column of paths, if its header is not a usual one.
        id_column: Its column of ids, which the output repeats, if its header is not id.
        pictures_in: The folder, archive or URI that those paths start from, if that is not the table's own.
        backbone: Where the model's pretrained weights are, if they have moved.
        device: cpu, cuda, cuda:N, or mps on a Mac. None is a GPU if there is one that works.
        address: Label on every worker of this Ray cluster; local starts one on this machine.
        gpus_per_worker: On Ray: 0, 1 or a fraction of one GPU. auto is 1 if the cluster has GPUs.
        cpus_per_worker: On Ray; None is an equal share of the cores.
        out: A new .csv, .jsonl or .parquet file to write. After a kill, the same command carries on.
        as_json: Print JSON.
        as_csv: Print CSV, with a row for each pair; or for a model with no pairs, for each picture.
    """
    if world and pairs:
        raise InputError("give only one of --world and --pairs")
    if as_json and as_csv:
        raise InputError("give only one of --json and --csv")
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}")
    if address and device:
        raise InputError("give only one of --address and --device")
    if out and (as_json or as_csv):
        raise InputError("give only one of --out, --json and --csv")
    if not address and (gpus_per_worker != "auto" or cpus_per_worker):
        raise InputError("--gpus-per-worker and --cpus-per-worker need --address")

    from czsl_models.data.readers.name_lists import PairColumns
    from czsl_models.data.tables.columns import PictureColumns
    from czsl_models.inference.answers import warn_of_unfamiliar_batch
    from czsl_platform.runs.config import ClusterConfig
    from czsl_platform.workflows.saved_model.predict import PictureList, PredictionJob
    from czsl_platform.workflows.saved_model.predictions_file import Layout, as_item, check_out, label_into, write_csv

    file = check_out(out) if out else None
    cluster_flags = {"address": address, "gpus_per_worker": gpus_per_worker, "cpus_per_worker": cpus_per_worker}
    cluster = ClusterConfig.parse(cluster_flags) if address else None
    picture_columns = PictureColumns(path_column=path_column, id_column=id_column, pictures_in=pictures_in)
    pictures = PictureList(paths, picture_columns)
    pair_columns = PairColumns(state_column=state_column, object_column=object_column)
    job = PredictionJob(model_dir, top, pairs or world, pair_columns, precision, backbone, device, cluster)
    if file:
        unread = label_into(file, job, pictures)
        output.err.print(
            printable(f"Wrote the labels of {pictures.count - unread:,} pictures to {file}"), soft_wrap=True
        )
    else:
        entries = job.label_all(pictures)
        unread = sum(entry.error is not None for entry in entries)
        answers = [(entry.path, entry.answer) for entry in entries if entry.answer]
        if as_json:
            output.print_json(list(map(as_item, entries)))
        elif as_csv:
            write_csv(map(as_item, entries), Layout(pictures.has_ids, job.table), sys.stdout)
        elif precision is None and job.table.has_pairs and len(job.table.labels) <= 2:
            _print_pairs(answers)
        else:
            _print_labels(answers, job.table)
        warn_of_unfamiliar_batch(sum(bool(answer.unfamiliar) for _, answer in answers), len(answers))
    if unread:
        raise InputError(f"{unread} of {pictures.count} pictures could not be read")


def _print_pairs(answers: "list[tuple[str, Answer]]") -> None:
    """A row for each of a picture's best pairs. The first names the picture, and the others are dim."""
    paths, pairs, is_unfamiliar, is_dim = [], [], [], []
    for path, answer in answers:
        for rank, pair in enumerate(answer.predictions):
            is_first = rank == 0
            paths.append(printable(path) if is_first else "")
            pairs.append(pair)
            is_unfamiliar.append(is_first and answer.unfamiliar)
            is_dim.append(not is_first)
    columns = [
        PrintedColumn("picture", paths),
        PrintedColumn("state", [NO_ANSWER if pair.state is None else printable(pair.state) for pair in pairs]),
        PrintedColumn("object", [printable(pair.object) for pair in pairs]),
        PrintedColumn("probability", [f"{pair.probability:.1%}" for pair in pairs], is_right_aligned=True),
        PrintedColumn("pair", ["seen" if pair.seen else "unseen" for pair in pairs]),
        *_note_column(is_unfamiliar),
    ]
    print_long_table(output.out, columns, is_dim)


def _print_labels(answers: "list[tuple[str, Answer]]", table: "AnswerTable") -> None:
    """A row for each picture, and a column for each label."""
    columns = [PrintedColumn("picture", [printable(path) for path, _ in answers])]
    for label in table.labels:
        cells = [_label_cell(answer.labels[label.header]) for _, answer in answers]
        columns.append(PrintedColumn(printable(label.header), cells))
        if not table.has_pairs and label.kind != "set" and table.top > 1:
            columns.append(PrintedColumn("next likeliest", [_next_likeliest(answer) for _, answer in answers]))
    columns += _note_column([answer.unfamiliar for _, answer in answers])
    print_long_table(output.out, columns, is_dim=[False] * len(answers))


def _label_cell(label: "Label") -> str:
    if label.name is None:
        return NO_ANSWER
    cell = f"{label.name or EMPTY_SET} {label.probability:.0%}"
    if label.accepted is not None:
        cell += " accepted" if label.accepted else " unsure"
    accepted_names = getattr(label, "accepted_names", None)
    if accepted_names and not label.accepted:
        cell += f" (sure of {SET_SEPARATOR.join(accepted_names)})"
    return printable(cell)


def _next_likeliest(answer: "Answer") -> str:
    return printable(", ".join(f"{other.object} {other.probability:.0%}" for other in answer.predictions[1:]))


def _note_column(marks: list[bool | None]) -> list[PrintedColumn]:
    """A column that marks the unfamiliar pictures, if there are any."""
    return [PrintedColumn("note", ["unfamiliar" if mark else "" for mark in marks])] if any(marks) else []
