"""Exporting a saved model to ONNX, if the libraries for that are installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from czsl_models.data.dataset import World
from czsl_models.data.readers.pair_list import PairColumns, read_pairs
from czsl_models.errors import InputError, check_is_new

if TYPE_CHECKING:
    from czsl_models.export import Exported

EXTRA = ("onnx", "onnx_ir", "onnxruntime", "onnxscript")


def export_model(
    model: Path, out: Path, among: World | Path | None, columns: PairColumns, backbone: str | None
) -> "Exported":
    """`among` is a world, a table of candidates with these `columns`, or None for the model's default world."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out {out} must end in .onnx")
    if missing := [name for name in EXTRA if not find_spec(name)]:
        raise InputError(
            f"exporting needs czsl's extra `export`, since this environment lacks {', '.join(missing)}. In czsl's "
            "folder, run `pip install '.[export]'` or `uv sync --extra export`."
        )
    from czsl_models.core.devices import named_device
    from czsl_models.core.saving import load_model
    from czsl_models.export import export_onnx
    from czsl_models.prediction import as_pairs

    check_is_new(out := out.expanduser())  # before the slow loading
    saved = load_model(model.expanduser(), named_device("cpu"), backbone)
    if isinstance(among, Path):
        names = saved.model.vocabulary
        return export_onnx(saved, out, as_pairs(read_pairs(among, columns, names.states, names.objects)))
    return export_onnx(saved, out, among or saved.default_world)
