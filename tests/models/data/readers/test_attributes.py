import pytest

from czsl_models import InputError
from czsl_models.data.config import AttributesConfig, DataConfig
from czsl_models.data.load import load_pictures
from czsl_models.data.splits.export import write_table

HEADER = "path,Colour,Use,Product"
FLAGS = {"state_column": "colour", "object_column": "product"}


@pytest.fixture
def load(data, tmp_path):
    def loaded(*lines, others=("use",), kind=AttributesConfig):
        (table := tmp_path / "table.csv").write_text("\n".join([HEADER, *(f"{data}/{line}" for line in lines)]))
        return load_pictures(kind(data=str(table), **FLAGS, **({"other_state_columns": others} if others else {})))

    return loaded


def labels_of(dataset):
    return [dataset.named(tags) for tags in dataset.splits["train"].all_tags()]


def test_a_row_keeps_the_labels_that_it_has_under_the_users_headers(load, caplog):
    dataset = load("1.png,red,work,bag", "2.png,,Sport,cap", "3.png,blue,sport,", "4.png,,,", "5.png,Red,sport,cap")
    assert dataset.headers == ("Colour", "Use", "Product")
    assert labels_of(dataset) == [
        [["red"], ["work"], ["bag"]],
        [[], ["sport"], ["cap"]],
        [["blue"], ["sport"], []],
        [["red"], ["sport"], ["cap"]],
    ]
    assert dataset.vocabulary.seen == ((1, 0), (1, 1))
    assert all(text in caplog.text for text in ("have no label, and are left out (1)", "Colour: 1 of 4"))


@pytest.mark.parametrize(
    "lines",
    [
        ["1.png,red,work,bag", "1.png,blue,,bag"],
        ["1.png,red; blue,work,bag"],
        ["1.png,blue|Red,work,bag"],
        ['1.png,"red, blue",work,bag'],
    ],
)
def test_two_values_come_as_two_rows_or_in_one_cell(load, lines):
    dataset = load(*lines, "2.png,red,work,cap", "3.png,blue,work,cap", '4.png,"green, dark",in &amp; out,cap')
    assert labels_of(dataset)[0] == [["blue", "red"], ["work"], ["bag"]]
    assert dataset.vocabulary.states == ("blue", "green, dark", "red")
    assert dataset.other_states == (("in &amp; out", "work"),)


def test_a_plain_table_is_the_same_data_however_it_is_read(load):
    lines = "1.png,red,,bag", "2.png,blue,work,cap"
    assert load(*lines, others=()) == load(*lines, others=(), kind=DataConfig)


def test_the_split_table_reads_back_the_same(load, tmp_path):
    dataset = load("1.png,red;=blue,work,bag", "2.png,,sport,cap", "3.png,red,work;sport,")
    write_table(dataset, tmp_path / "split.csv")
    again = load_pictures(AttributesConfig(data=str(tmp_path / "split.csv"), other_state_columns=("state 2",)))
    assert (again.fingerprint, labels_of(again)) == (dataset.fingerprint, labels_of(dataset))
    assert load("1.png,red;=blue,work,bag", "2.png,,work,cap", "3.png,red,work;sport,").fingerprint != again.fingerprint


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["1.png,red,work,bag", "1.png,red,work,cap"], {}, "different objects or groups"),
        (["1.png,red,#N/A,bag"], {}, "spreadsheet error"),
        (["1.png,red,work,bag"], {"others": ("size",)}, "no column 'size', which --state-column names"),
        (["1.png,red,work,bag"], {"others": ("Colour",)}, "two flags name the same column"),
        (["1.png,,work,bag"], {"others": (), "kind": DataConfig}, "only `czsl fit` with stack allows"),
    ],
)
def test_what_is_wrong_is_named(load, lines, options, message):
    with pytest.raises(InputError, match=message):
        load(*lines, **options)
