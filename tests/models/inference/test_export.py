"""Exported files, run by the manual's lines of Python, against `czsl predict`."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
import torch
from PIL import ExifTags, Image

import czsl_models
from czsl_models.core.model import build_model
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Vocabulary
from czsl_models.data.images import Resize, read_picture
from czsl_models.inference.export import export_onnx
from czsl_models.inference.export_check import MismatchError, check_verdicts, largest_difference, open_session, run_file
from czsl_models.inference.export_graph import trace
from czsl_models.inference.prediction import Prediction, Predictor
from czsl_models.saved.model import Filter, SavedModel, save_model
from czsl_platform.cli.main import main
from tests.own_model import SOURCE
from tests.profiles import DISPLAY_P3, GREY_INKS, LINEAR_GREY, SRGB, cut_out
from tests.small import CPU, shake

pytestmark = pytest.mark.usefixtures("_quick_exports")

(LINES,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/export.md").read_text(), re.DOTALL)
NEEDED = ("onnxruntime", "numpy", "pillow")
STEP = r"([A-Z]\w+ing [\w ]+\n)"  # a line that announces one
TAKES_LENGTH = """
class Own(Base):
    def embed(self, inputs):
        return super().embed(inputs).reshape(len(inputs), -1)
"""


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def pictures(data, tmp_path_factory):
    """A wide one, one that lies on its side, one with transparency, a grey one, a palette, profiles, cut-outs."""
    folder, exif = tmp_path_factory.mktemp("pictures"), Image.Exif()
    first, second, third, fourth, fifth = (Image.open(data / f"{number}.png") for number in range(1, 6))
    exif[ExifTags.Base.Orientation] = 6
    first.resize((47, 20)).save(folder / "wide.jpg")
    second.resize((37, 24)).save(folder / "turned.jpg", exif=exif)
    third.putalpha(first.convert("L"))
    third.resize((19, 31)).save(folder / "transparent.png")
    fourth.convert("L").save(folder / "grey.png")
    fifth.quantize(8).save(folder / "palette.gif", transparency=0)
    first.save(folder / "p3.jpg", icc_profile=DISPLAY_P3)
    second.save(folder / "srgb.png", icc_profile=SRGB)
    second.save(folder / "mismatched.png", icc_profile=LINEAR_GREY)
    third.save(folder / "transparent p3.png", icc_profile=DISPLAY_P3)
    fourth.convert("L").save(folder / "linear.png", icc_profile=LINEAR_GREY)
    fifth.convert("CMYK").save(folder / "printed.jpg", icc_profile=GREY_INKS)
    cut_out("white", dot=15).save(folder / "white.png")
    cut_out("white", outline="black").save(folder / "outlined.png")
    return sorted(folder.iterdir())


@pytest.fixture
def saved_with(dataset):
    """Makes a model with a bias and a temperature, and saves it in `model`."""

    def make(name, backbone, changes=None, vocabulary=dataset.vocabulary, **rest):
        settings = Settings.parse({"model": {"name": name}, "backbone": backbone}).replace(changes or {})
        model = build_model(settings, vocabulary, CPU)
        model.prepare(dataset.splits["train"])
        choices = {"bias": {"closed": 0.5, "open": 1.5}, "temperature": 1.7, "closed_pairs": ((2, 0),)} | rest
        save_model(saved := SavedModel(shake(model), **choices), Path("model"))
        return saved

    return make


def by_the_manual(pictures):
    """The variables that the manual's lines leave, for each picture. The file is opened only once."""
    runs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxruntime, "InferenceSession", cache(onnxruntime.InferenceSession))
        for picture in pictures:
            Path("new.jpg").write_bytes(picture.read_bytes())
            variables = {}
            exec(LINES, variables)
            runs.append(variables)
    return runs


def assert_same(about, probabilities, predictions):
    wanted = {(each.state, each.object, each.seen): each.probability for each in predictions}
    columns = ((*pair, seen) for pair, seen in zip(about["pairs"], about["seen"], strict=True))
    assert dict(zip(columns, probabilities, strict=True)) == pytest.approx(wanted, abs=1e-4)


def assert_no_float64(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    types = {value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    types |= {weights.data_type for weights in graph.initializer}
    assert onnx.TensorProto.DOUBLE not in types


def assert_as_predict(predictor, pictures, candidates=None):
    """Singly, and as one batch. Returns the metadata."""
    runs = by_the_manual(pictures)
    batch = runs[0]["session"].run(None, {"pictures": np.stack([run["pixels"] for run in runs])})[0]
    assert_no_float64(Path("model.onnx"))
    assert np.ptp(batch, axis=0).max() > 1e-3  # or the pictures would not matter
    for run, row, predictions in zip(runs, batch, predictor.predict(pictures, 100, candidates), strict=True):
        assert_same(run["about"], run["outputs"]["probabilities"], predictions)
        assert_same(run["about"], row, predictions)
    return runs[0]["about"]


def export(*flags):
    return main(["export", "model", *flags])


def left_behind():
    return {path.name for path in Path().iterdir()} - {"model"}


def test_a_whole_eva_routes_each_picture_anew_and_has_no_text_tower(saved_with, clip, pictures):
    """Against torch's dispatch to the chosen experts, and its sum of probabilities over the grid."""
    saved = saved_with("eva", clip, {"model.rank": 4, "pictures.crop": "center", "pictures.resample": "bilinear"})
    assert export() == 0
    assert assert_as_predict(Predictor(saved), pictures)["resample"] == "bilinear"
    for picture, run in zip(pictures, by_the_manual(pictures), strict=True):
        expected = Resize(16, "center", "bilinear").apply(read_picture(picture))
        np.testing.assert_array_equal(run["pixels"], expected)
    graph = onnx.load("model.onnx").graph
    assert os.fsencode(clip.removeprefix("local-dir:")) not in Path("model.onnx").read_bytes()
    assert sum(np.prod(weights.dims) for weights in graph.initializer) < saved.model.backbone.text.words.numel() / 10
    assert os.fsencode(Path(czsl_models.__file__).parent) not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize(
    "model", [{"name": "troika", "traction_layers": 1}, {"name": "cams"}, {"name": "dfsp"}], ids=str
)
def test_the_models_that_read_every_token(saved_with, one_block_clip, pictures, model):
    saved = saved_with(model["name"], one_block_clip, {"model": model, "pictures.crop": "imagenet"})
    assert export() == 0
    assert_as_predict(Predictor(saved), pictures)


def test_a_cheap_eva_on_siglip_takes_listed_pairs_and_new_words(saved_with, siglip, pictures):
    changes = {"model.rank": 4, "model.image_blocks": 0, "model.shared_experts": 0, "model.middle_blocks": 5}
    saved = saved_with("eva", siglip, changes)
    Path("pairs.csv").write_text("state,object\nred,dots\nmauve,bars\nred,bars\n")
    assert export("--pairs", "pairs.csv") == 0
    pairs = [("red", "dots"), ("mauve", "bars"), ("red", "bars")]
    about = assert_as_predict(Predictor(saved), pictures, pairs)
    assert (list(map(tuple, about["pairs"])), about["world"]) == (pairs, None)


@pytest.mark.parametrize("backbone", [None, "resnet18.a1_in1k"])
def test_a_stack_reads_its_blocks_in_the_graph(saved_with, siglip, pictures, backbone):
    saved = saved_with("stack", backbone or siglip, {"pictures.size": 64 if backbone else None})
    assert export() == 0
    assert_as_predict(Predictor(saved), pictures)


def test_gda_with_its_zero_shot_logit_has_columns_only_for_feasible_pairs(saved_with, one_block_clip, pictures):
    feasibility = torch.full((3, 3), torch.inf, dtype=torch.float64)
    feasibility[2, 0] = 0.1
    saved = saved_with("gda", one_block_clip, {"model.zero_shot_weight": 0.5}, filter=Filter(feasibility, 0.5))
    assert export() == 0
    assert len(assert_as_predict(Predictor(saved), pictures)["pairs"]) == 8


def test_the_closed_world_of_a_model_whose_backbone_has_moved(saved_with, one_block_clip, pictures, capsys):
    saved = saved_with("scen", one_block_clip)
    Path("moved").symlink_to(one_block_clip.removeprefix("local-dir:"))
    assert export("--world", "closed", "--backbone", "local-dir:moved", "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["files"], printed["pairs"], printed["difference"] < 1e-4) == (["model.onnx"], 8, True)
    assert_as_predict(Predictor(saved), pictures, "closed")


def test_large_weights_lie_beside_the_graph_and_names_stay_text(saved_with, one_block_clip, pictures, dataset):
    names = Vocabulary(('a "b",\\c', "0.10", "красный"), ("null", "<b>", "[red]"), dataset.vocabulary.seen)
    saved = saved_with("probe", one_block_clip, vocabulary=names)
    done = export_onnx(saved, Path("new/model.onnx"), "open", weights_inside=1000)
    assert done.files == sorted(Path("new").iterdir()) == [Path("new/model.onnx"), Path("new/model.onnx.data")]
    for file in done.files:
        file.rename(file.name)
    assert_as_predict(Predictor(saved), pictures)


def test_an_export_of_many_pairs_has_no_float64_and_announces_each_step(saved_with, one_block_clip, dataset, capsys):
    names = tuple(f"name {number}" for number in range(100))
    saved_with("probe", one_block_clip, vocabulary=Vocabulary(names, names, dataset.vocabulary.seen))
    assert export() == 0
    assert_no_float64(Path("model.onnx"))
    steps = [line.split()[0] for line in capsys.readouterr().err.splitlines()]
    assert steps == ["Running", "Tracing", "Converting", "Optimising", "Writing", "Checking"]


def test_a_sum_of_tiny_probabilities_does_not_underflow():
    def function(pictures):
        logs = (-2.0 * pictures.flatten(1)).where(pictures.flatten(1) > 0, -torch.inf)
        return torch.logaddexp(logs[:, 0], logs[:, 1])

    onnx_ir.save(trace(lambda pictures: {"sum": function(pictures)}, ["sum"], 1), "sum.onnx")
    pixels = np.array([[200, 201, 0], [0, 9, 0], [0, 0, 0]], np.uint8).reshape(3, 1, 1, 3)
    found = open_session(Path("sum.onnx")).run(None, {"pictures": pixels})[0]
    np.testing.assert_allclose(found, function(torch.tensor(pixels)), rtol=1e-6)


@pytest.fixture
def own_model(saved_with, one_block_clip, monkeypatch, tmp_path):
    """Saves the manual's model with another `embed`. It has no backbone to trace, and takes the pixels for features."""

    def make(embed):
        module = re.sub(r"\W", "_", tmp_path.name)
        source = SOURCE.replace("return F.normalize(self.project(inputs))", f"return {embed}")
        source = source.replace("self.extractor.width, ", "768, ").replace("self.extractor", "extractor")
        (tmp_path / "model").mkdir()
        (tmp_path / "model" / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / "model")
        return saved_with(f"{module}:Composer", one_block_clip)

    return make


def test_a_model_of_ones_own_may_compute_in_float64(own_model, pictures):
    saved = own_model(
        "F.normalize(self.project(inputs.flatten(1) / 255).double() + torch.tensor(0.1).double()).float()"
    )
    assert export() == 0
    assert_as_predict(Predictor(saved), pictures)


@pytest.mark.parametrize("name", ["composer", "eva"])
def test_a_model_of_ones_own_may_take_the_length_of_a_batch(saved_with, one_block_clip, pictures, monkeypatch, name):
    Path("model").mkdir()
    sources = {
        "composer": SOURCE.replace("class Composer(", "class Base("),
        "eva": "from czsl_models.extend import Eva as Base",
    }
    Path(f"model/length_{name}.py").write_text(sources[name] + TAKES_LENGTH)
    monkeypatch.syspath_prepend(Path("model").absolute())
    saved = saved_with(f"length_{name}:Own", one_block_clip)
    assert export() == 0
    assert_as_predict(Predictor(saved), pictures)


@pytest.mark.parametrize(
    ("embed", "reason"),
    [
        ("self.project(inputs.flatten(1) / (255 if inputs.max() > 1 else 1))", "data-dependent.*Composer.embed, line"),
        ("self.project(torch.tensor(inputs.numpy()).flatten(1) / 255)", "numpy.*Composer.embed, line"),
        ("torch.stack([self.project(each.flatten() / 255) for each in inputs])", r"batch's size.*`len.*shape\[0\]"),
        ("F.normalize(self.project(inputs.flatten(1) / 255)) * __import__('random').random()", "differ from torch's"),
    ],
    ids=["branch", "numpy", "loop", "random"],
)
def test_a_model_that_cannot_be_exported_is_refused_and_leaves_no_file(own_model, capsys, embed, reason):
    own_model(embed)
    assert export() == 2
    printed = capsys.readouterr()
    assert re.fullmatch(f"{STEP}+error: the model .* cannot be exported: .*{reason}.*", printed.err, re.DOTALL)
    assert (printed.out, left_behind()) == ("", set())


@pytest.mark.parametrize("found", [[[1, 1e-9]], [[np.nan, 1e-12]], [[0.99, 1e-12]], [[1]]])
def test_the_check_notices_any_wrong_probability(found):
    with pytest.raises(MismatchError):
        largest_difference(np.array(found), np.array([[1, 1e-12]]))


def test_a_verdict_that_rounding_may_decide_can_go_either_way():
    strict, lenient = np.array([False, False, True]), np.array([False, True, True])
    for close_call in (False, True):
        check_verdicts("accepted", np.array([False, close_call, True]), strict, lenient)
    with pytest.raises(MismatchError):
        check_verdicts("accepted", np.array([True, True, True]), strict, lenient)


@pytest.mark.parametrize("backbone", [None, "resnet18.a1_in1k"], ids=["transformer", "convolutions"])
def test_int8_leaves_no_wide_layer_unrounded_and_nearly_the_same_probabilities(saved_with, clip, pictures, backbone):
    saved = saved_with("probe", backbone or clip, {"pictures.size": 64 if backbone else None}, temperature=1)
    export_onnx(saved, Path("model.onnx"), "open", int8=True)
    stored = {np.dtype(kind): [] for kind in ("float32", "int8", "uint8", "int64")}
    for weights in map(onnx.numpy_helper.to_array, onnx.load("model.onnx").graph.initializer):
        stored[weights.dtype].append(weights)
    assert stored[np.dtype("int8" if backbone else "uint8")]
    assert [
        weights.shape for weights in stored[np.dtype("float32")] if weights.ndim > 1 and min(weights.shape[:2]) >= 32
    ] == []
    predictor = Predictor(saved)
    rows = run_file(Path("model.onnx"), [np.stack(list(map(predictor.pixels, pictures)))])["probabilities"]
    expected = [sorted(pair.probability for pair in pairs) for pairs in predictor.predict(pictures, 9, "open")]
    error, spread = np.abs(np.sort(rows) - expected).max(), np.ptp(expected, axis=0).max()
    assert 1e-6 < error < spread / 5


def test_wrong_input_is_named_and_loses_nothing(saved_with, one_block_clip, capsys):
    saved_with("probe", one_block_clip, closed_pairs=None)
    Path("mine.onnx").write_text("mine")
    Path("pairs.csv").write_text("state,object\nmauve,bars\n")
    for flags, message in {
        "--out mine.onnx": "mine.onnx exists",
        "--out mine.onnx/new.onnx": "cannot write in the folder mine.onnx",
        "--out model": "must end in .onnx",
        "--world open --pairs pairs.csv": "only one of",
        "--world closed": "does not record its closed world",
        "--check nowhere": "--check has no picture that can be read",
        "--pairs pairs.csv": "not 'mauve'",
    }.items():
        assert (export(*flags.split()), message in capsys.readouterr().err) == (2, True), flags
    assert (left_behind(), Path("mine.onnx").read_text()) == ({"mine.onnx", "pairs.csv"}, "mine")


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)  # as Python marks a module that cannot be imported
    assert export() == 2
    assert re.search(r"lacks onnxscript.*pip install '\.\[export\]'", capsys.readouterr().err)


@pytest.mark.slow
def test_the_manuals_lines_need_only_onnxruntime_numpy_and_pillow(saved_with, one_block_clip, pictures, capsys):
    for arguments in (["venv", "--python", sys.executable, "env"], ["pip", "install", "--python", "env", *NEEDED]):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)
    assert subprocess.run(["env/bin/python", "-I", "-c", "import torch"], capture_output=True).returncode
    code = f"{LINES}\nprint(json.dumps([about, outputs['probabilities'].tolist()]))"
    for name in ("gda", "probe", "scen", "eva", "csp", "zero-shot"):
        saved_with(name, one_block_clip)
        assert export() == 0
        capsys.readouterr()
        assert main(["predict", "model", *map(str, pictures), "--top", "9", "--json"]) == 0
        for picture, labelled in zip(pictures, json.loads(capsys.readouterr().out), strict=True):
            Path("new.jpg").write_bytes(picture.read_bytes())
            printed = subprocess.run(["env/bin/python", "-I", "-c", code], capture_output=True, check=True).stdout
            assert_same(*json.loads(printed.splitlines()[-1]), [Prediction(**each) for each in labelled["predictions"]])
        Path("model.onnx").unlink()
