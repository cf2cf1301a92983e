"""Exported taggers with every kind of column, against their answers in torch."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import czsl_models
from czsl_models.data.label_table import Column
from czsl_models.inference import export
from czsl_models.inference.candidates import Chooser
from czsl_models.inference.export_check import MismatchError, check_outputs, count_changes, open_session, run_file
from czsl_models.inference.export_graph import Outputs, _is_tied
from czsl_models.saved.model import load_model
from czsl_models.saved.probabilities import ColumnAnswers
from czsl_platform.cli.main import main
from tests.models.inference.test_export import assert_no_float64, by_the_manual
from tests.small import CPU
from tests.taggers import save_tagger, write_table

pytestmark = pytest.mark.usefixtures("_quick_exports")

PRECISION = 0.9


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_many_names(table):
    """A set with too many names for their subsets to compete: each mark, and each with each colour."""
    colours, _, marks = table.columns
    rows = zip(colours.values, marks.values, strict=True)
    values = tuple((*names, *(3 + 3 * colour + name for name in names)) for (colour,), names in rows)
    return replace(table, columns=(Column(header="Tags", kind="set", names=tuple("abcdefghijkl"), values=values),))


def least(thresholds):
    return next((probability for precision, probability in thresholds if precision >= PRECISION), 2)


@pytest.mark.parametrize("kind", ["label", "set", "mixed", "many names"])
def test_the_outputs_the_thresholds_and_the_manuals_lines_give_the_models_answers(taggers, kind, capsys):
    is_made_here = kind == "many names"
    folder = save_tagger(with_many_names(taggers.early), taggers.backbone, Path("m")) if is_made_here else taggers[kind]
    export.export_onnx(replace(load_model(folder, CPU), precision="float32"), Path("model.onnx"), "open", PRECISION)
    predictor, paths = czsl_models.load(folder), taggers.later.pictures.paths
    pixels = list(map(predictor.pixels, paths))
    answers = predictor.answer_pixels(pixels, 1, None, PRECISION)
    outputs = run_file(Path("model.onnx"), [np.stack(pixels)])
    about = json.loads(open_session(Path("model.onnx")).get_modelmeta().custom_metadata_map["czsl"])
    assert_no_float64(Path("model.onnx"))
    assert ("probabilities" in outputs) == bool(about["pairs"]) == bool(answers[0].predictions)
    assert outputs["accepted"][:, -1].tolist() == [answer.accepted for answer in answers]

    is_familiar = ~outputs["unfamiliar"]
    for number, label in enumerate(about["labels"]):
        expected, output = [answer.labels[label["header"]] for answer in answers], label["output"]
        names, probabilities = np.array(label["names"]), outputs[output]
        confidence = outputs.get(f"{output}_confidence", probabilities.max(1))
        assert confidence == pytest.approx([answer.probability for answer in expected], abs=1e-3)
        by_threshold = is_familiar & (confidence >= least(label["thresholds"]))
        assert outputs["accepted"][:, number].tolist() == by_threshold.tolist() == [a.accepted for a in expected]
        if label["kind"] != "set":
            assert names[probabilities.argmax(1)].tolist() == [answer.name for answer in expected]
            continue
        chosen = outputs[f"{output}_chosen"]
        in_file = [names[row].tolist() if sure else None for row, sure in zip(chosen, confidence, strict=True)]
        assert in_file == [answer.names for answer in expected]
        assert ([] in in_file, None in in_file) == (True, kind == "mixed")
        np.testing.assert_allclose(probabilities, [list(a.probabilities.values()) for a in expected], atol=1e-3)
        accepted = is_familiar[:, None] & chosen & (probabilities >= list(map(least, label["name_thresholds"])))
        assert accepted.any()
        assert outputs[f"{output}_accepted"].tolist() == accepted.tolist()
        assert [names[row].tolist() for row in accepted] == [answer.accepted_names for answer in expected]

    for path, answer in zip(paths[:12], answers, strict=False):
        by_the_manual([path])
        lines = [f"{header} {getattr(label, 'names', label.name)}" for header, label in answer.labels.items()]
        assert capsys.readouterr().out.splitlines()[-len(lines) :] == lines


@pytest.fixture
def in_torch(taggers):
    """The mixed model's `Outputs`, its choices for the later pictures, and those as a sound file would give them."""
    saved, predictor = load_model(taggers["mixed"], CPU), czsl_models.load(taggers["mixed"])
    outputs = Outputs(Chooser(saved, "open"), saved.tagger.rules, PRECISION)
    pixels = np.stack(list(map(predictor.pixels, taggers.later.pictures.paths)))
    with torch.no_grad():
        choices = export._choices(outputs.chooser, torch.tensor(pixels))
    return outputs, choices, {name: values.numpy() for name, values in outputs.of(choices).items()}


def test_the_check_notices_one_wrong_row_in_any_output(in_torch):
    outputs, choices, sound = in_torch
    assert (len(sound), check_outputs(sound, outputs, choices)) == (9, 0)
    for name, values in sound.items():
        wrong = values.copy()
        wrong[0] = ~wrong[0] if wrong.dtype == bool else wrong[0] + 0.002
        with pytest.raises(MismatchError):
            check_outputs(sound | {name: wrong}, outputs, choices)


def test_only_the_names_in_which_tied_answers_differ_may_go_either_way():
    """{a} and {a, b} have 0.4 each, and {a, c} has the rest."""
    answers = ColumnAnswers(torch.tensor([[1, 0.4, 0.2]]), torch.tensor([[True, False, False]]), torch.tensor([0.4]))
    assert _is_tied(answers, 1e-3, is_joint=True).tolist() == [[False, True, False]]
    assert not _is_tied(answers, 1e-3, is_joint=False).any()


def test_changed_names_lost_answers_and_changed_verdicts_are_counted_by_picture(in_torch):
    outputs, _, sound = in_torch
    changed = {name: values.copy() for name, values in sound.items()}
    changed["label_0"][:2] = np.roll(changed["label_0"][:2], 1, axis=1)
    changed["label_1"] *= 0.9
    changed["label_2_chosen"][:3] ^= True
    is_empty = ~sound["label_2_chosen"].any(1) & (sound["label_2_confidence"] > 0)
    changed["label_2_confidence"][np.flatnonzero(is_empty)[-1]] = 0
    changed["unfamiliar"][:2] ^= True
    changed["label_2_accepted"][1:5] ^= True
    assert count_changes(changed, sound, outputs) == (60, {"Colour": 2, "Size": 0, "Marks": 4}, 5)


def test_int8_is_checked_on_the_runs_pictures_and_a_broken_rounding_shows(taggers, monkeypatch, capsys):
    def round_to_zero(model):
        for value in model.graph.initializers.values():
            if value.const_value.shape.rank() == 4:
                value.const_value = export.onnx_ir.tensor(0 * value.const_value.numpy(), name=value.name)

    monkeypatch.setattr(export, "round_weights", round_to_zero)
    shutil.copytree(taggers["set"], "run/best")
    write_table(taggers.later.take([*range(20), 0]), Path("run/split.csv"))
    assert main(["export", "run/best", "--int8", "--json"]) == 0
    changes = json.loads(capsys.readouterr().out)["changes"]
    assert (changes["pictures"], changes["labels"]["Marks"] > 5) == (20, True)


def test_int8_says_what_it_changes_on_given_pictures_or_that_it_could_not_check(taggers, capsys):
    shutil.copytree(taggers["label"], "run/best")
    Path("run/split.csv").write_text("path\n/moved/a.png\n")
    assert main(["export", "run/best", "--int8"]) == 0
    assert "could not be checked" in capsys.readouterr().err
    Path("new.txt").write_text("\n".join(map(str, [*taggers.later.pictures.paths[:9], "gone.png"])))
    assert main(["export", "run/best", "--int8", "--check", "new.txt", "--out", "checked.onnx"]) == 0
    output, errors = capsys.readouterr()
    assert "On 9 of your pictures, the file changes Colour for 0." in output
    assert "leaves out 1 unreadable" in errors
