import pytest

from czsl_models.data.dataset import prompt_text
from czsl_models.prompts import learned
from tests.models.data.helpers import GRID, as_text, cases, examined, make_tree, write


def with_red_as(name, rows, folder):
    return examined(write(folder / "a.csv", as_text(rows, delimiter="\t").replace("red", name).encode()))


def test_names_that_give_one_prompt_are_one_name(tmp_path, rows):
    rows[0][1], rows[3][1], rows[4][1] = "dark red", "Dark_Red", "dark red"
    found = with_red_as("red", rows, tmp_path)
    assert found.accept().vocabulary.states == ("dark red", "old", "wet")
    assert cases(found.findings.warnings, "were merged") == ["'Dark_Red' is read as 'dark red'"]
    assert prompt_text("A._b-c") == learned.prompt_text("A._b-c")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "no label") for name in ("None", "Unlabeled", "no_label", "?", "Not sure", "Skip")),
        *((name, "numbers") for name in ("0", "2.0")),
        ('{"colour": "red"}', "JSON"),
        *((name, "lists") for name in ("red, shiny", "red|shiny", "old & wet")),
    ],
)
def test_an_odd_name_is_read_with_a_warning(tmp_path, rows, name, kind):
    found = with_red_as(name, rows, tmp_path)
    assert name in found.accept().vocabulary.states
    assert cases(found.findings.warnings, f"look like {kind}") == [f"the state {name!r}: 3 pictures"]


@pytest.mark.parametrize("name", ["Pepper,_bell", "black/white", "4x4", "unripe", "not ripe", "none"])
def test_a_usual_name_gets_no_warning(tmp_path, rows, name):
    assert not with_red_as(name, rows, tmp_path).findings.warnings


def test_a_folder_of_unlabelled_pictures_is_no_pair(tmp_path):
    (case, *_) = cases(examined(make_tree(tmp_path, "{}_{}".format, [*GRID, ("no", "label")])).findings.obstacles, "")
    assert "no_label" in case
