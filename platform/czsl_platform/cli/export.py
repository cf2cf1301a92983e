"""`czsl export MODEL_DIR --out FILE.onnx`."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from czsl_models import upgrade
from czsl_models.data.dataset import World
from czsl_models.data.findings import printable
from czsl_models.errors import InputError, check_is_new
from czsl_models.saved.files import read_description
from czsl_platform.cli.output import print_json, print_text

if TYPE_CHECKING:
    from czsl_models.inference.export_check import Changes

EXTRA = ("onnx", "onnx_ir", "onnxruntime", "onnxscript")

logger = logging.getLogger(__name__)


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def export(
    model_dir: Path,
    /,
    out: Path = Path("model.onnx"),
    precision: float | None = None,
    int8: bool = False,
    check: str | None = None,
    world: World | None = None,
    pairs: Path | None = None,
    state_column: str | None = None,
    object_column: str | None = None,
    backbone: str | None = None,
    json: bool = False,
) -> None:
    """Write a saved model as one ONNX graph from pictures to probabilities, and check it against torch.

    Args:
        model_dir: A saved model, such as RUN/best.
        out: A new file for the graph.
        precision: Add the output `accepted`, for this precision, such as 0.95.
        int8: Round the weights to 8 bits, for a file of about a third of the size.
        check: A folder, archive or table of pictures, on which to count the answers that the file changes. With
            --int8, None is a sample of the pictures of the model's run.
        world: The candidates: the train and test pairs; every pair; or the feasible ones. None is the model's own.
        pairs: Your own candidates, as a table with the columns state and object.
        state_column: That table's column of states, if its header is not a usual one.
        object_column: Its column of objects.
        backbone: Where the model's pretrained weights are, if they have moved.
        json: Print the files, the count of candidates and the check's result as JSON.
    """
    if world and pairs:
        raise InputError("give only one of --world and --pairs")
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out {out} must end in .onnx")
    missing = [name for name in EXTRA if not find_spec(name)]
    if missing:
        raise InputError(
            f"exporting needs czsl's extra `export`, since this environment lacks {', '.join(missing)}. In czsl's "
            "folder, run `pip install '.[export]'` or `uv sync --extra export`."
        )
    model_dir, out = model_dir.expanduser(), out.expanduser()
    check_is_new(out)  # before the slow imports

    from czsl_models.core.devices import CPU
    from czsl_models.data.readers.name_lists import PairColumns, read_pairs
    from czsl_models.inference.candidates import as_pairs
    from czsl_models.inference.export import export_onnx
    from czsl_models.saved.model import load_model
    from czsl_platform.workflows.saved_model.export_pictures import given_pictures, pictures_of_run

    saved = load_model(model_dir, CPU, backbone)
    names = saved.model.vocabulary
    columns = PairColumns(state_column=state_column, object_column=object_column)
    listed = as_pairs(read_pairs(pairs, columns, names.states, names.objects)) if pairs else None
    pictures = []
    if check:
        pictures = given_pictures(check, saved.model.resize)
    elif int8:
        pictures = pictures_of_run(model_dir, saved.model.resize)
    among = listed or world or saved.default_world
    exported = export_onnx(saved, out, among, precision, int8=int8, pictures=pictures)
    if upgrade.holds_single_pictures(read_description(model_dir)):
        logger.warning(
            "an earlier czsl saved this model with the features of single training pictures, and the file holds them "
            "too. Before you share either, replace the model with `czsl refit RUN`."
        )
    files = list(map(str, exported.files))
    size = sum(file.stat().st_size for file in exported.files)
    if int8 and not exported.changes:
        logger.warning(
            "how many labels the 8-bit weights change could not be checked, since the pictures of this model's run "
            "are not at hand. Give some of your own with --check PICTURES."
        )
    if json:
        changes = exported.changes._asdict() if exported.changes else None
        print_json(
            {
                "files": files,
                "bytes": size,
                "pairs": exported.pairs,
                "difference": exported.difference,
                "changes": changes,
            }
        )
        return
    candidates = f", {exported.pairs:,} candidates" if exported.pairs else ""
    lines = [f"Exported: {printable(' and '.join(files))} ({size / 1e6:,.1f} MB{candidates})"]
    if len(files) > 1:
        lines.append("The weights do not fit in one ONNX file. Keep both files in one folder.")
    checked = "Before the rounding to 8 bits, its probabilities were" if int8 else "Its probabilities are"
    lines.append(f"Checked in ONNX Runtime. {checked} within {exported.difference:.1g} of torch's.")
    if exported.changes:
        lines += _describe(exported.changes, are_of_run=not check)
    print_text("\n".join(lines))


def _describe(changes: "Changes", are_of_run: bool) -> list[str]:
    labels = ", ".join(f"{printable(header)} for {count:,}" for header, count in changes.labels.items())
    source = "pictures of its run" if are_of_run else "of your pictures"
    lines = [f"On {changes.pictures:,} {source}, the file changes {labels}."]
    if changes.verdicts:
        lines.append(f"For {changes.verdicts:,}, it changes what is accepted or unfamiliar.")
    if are_of_run:
        lines.append(
            "A model is surer of pictures that it trained on, so new ones may change more: try --check PICTURES."
        )
    return lines
