"""`czsl export MODEL_DIR --out FILE.onnx`."""

import logging
from importlib.util import find_spec
from pathlib import Path

import tyro

from czsl_models import upgrade
from czsl_models.core.model_files import read_description
from czsl_models.data.dataset import World
from czsl_models.data.findings import printable
from czsl_models.errors import InputError, check_is_new
from czsl_platform.cli.output import out as screen
from czsl_platform.cli.output import print_json

EXTRA = ("onnx", "onnx_ir", "onnxruntime", "onnxscript")


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def export(
    model_dir: Path,
    /,
    out: Path = Path("model.onnx"),
    precision: float | None = None,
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
    if missing := [name for name in EXTRA if not find_spec(name)]:
        raise InputError(
            f"exporting needs czsl's extra `export`, since this environment lacks {', '.join(missing)}. In czsl's "
            "folder, run `pip install '.[export]'` or `uv sync --extra export`."
        )
    check_is_new(out := out.expanduser())  # before the slow imports

    from czsl_models.core.devices import CPU
    from czsl_models.core.saving import load_model
    from czsl_models.data.readers.pair_list import PairColumns, read_pairs
    from czsl_models.inference.candidates import as_pairs
    from czsl_models.inference.export import export_onnx

    saved = load_model(model_dir.expanduser(), CPU, backbone)
    names, columns = saved.model.vocabulary, PairColumns(state_column=state_column, object_column=object_column)
    own = as_pairs(read_pairs(pairs, columns, names.states, names.objects)) if pairs else None
    done = export_onnx(saved, out, own or world or saved.default_world, precision)
    if upgrade.holds_single_pictures(read_description(model_dir.expanduser())):
        logging.getLogger(__name__).warning(
            "an earlier czsl saved this model with the features of single training pictures, and the file holds them "
            "too. Before you share either, replace the model with `czsl refit RUN`."
        )
    files, size = list(map(str, done.files)), sum(file.stat().st_size for file in done.files)
    if json:
        print_json({"files": files, "bytes": size, "pairs": done.pairs, "difference": done.difference})
        return
    lines = [
        f"Exported: {printable(' and '.join(files))} ({size / 1e6:,.1f} MB, {done.pairs:,} candidates)",
        *["The weights do not fit in one ONNX file. Keep both files in one folder."] * (len(files) > 1),
        f"Checked in ONNX Runtime: its probabilities are within {done.difference:.1g} of torch's.",
    ]
    screen.print("\n".join(lines), soft_wrap=True)
