import pytest

from czsl_models.errors import InputError
from tests.models.data.helpers import PAIRS, as_text, examined, load, names_of, table_of, write, write_labels

STATES, OBJECTS = ["old", "red", "wet"], ["café", "car", "dog"]
CLASSES = sorted([*STATES, *OBJECTS])


def export(folder, rows, classes_of=lambda state, obj: [state, obj]):
    """As Roboflow does: a table in each split's folder, with the classes that the split has."""
    for split in PAIRS:
        own = [(path, classes_of(state, obj)) for path, state, obj, name in rows if name == split]
        classes = sorted({name for _, names in own for name in names})
        listed = [[path[7:], *(str(int(name in names)) for name in classes)] for path, names in own]
        write(folder / split / "_classes.csv", as_text(listed, ["filename", *classes], ", ").encode())
        for path, _ in own:
            (folder / path).rename(folder / split / path[7:])
    return folder


@pytest.mark.parametrize("flag", [{"state_column": "old, Red,wet"}, {"object_column": ",".join(OBJECTS)}])
def test_roboflows_classes_are_read_given_either_side(tmp_path, rows, clean, flag):
    assert load(export(tmp_path, rows), **flag).fingerprint == clean


def test_the_refusal_gives_the_flag_that_works(tmp_path, rows):
    rows[1][2] = "car"
    with pytest.raises(InputError, match=r"--state-column car,dog\n  --state-column old,red,wet$"):
        load(export(tmp_path, rows))


def test_classes_that_cannot_be_divided_are_listed(tmp_path, rows):
    with pytest.raises(InputError, match="The classes are café, car, dog, old, red, wet"):
        load(export(tmp_path, rows))


def test_classes_that_are_pairs_need_no_flag(tmp_path, rows, clean):
    found = examined(export(tmp_path, rows, lambda state, obj: [f"{state} {obj}"]))
    assert (found.accept().fingerprint, found.order) == (clean, "state/object")


def test_a_row_that_marks_no_object_or_has_another_mark_is_named(tmp_path, rows, clean):
    listed = [[row[0], row[3], *(str(name in row[1:3]) for name in CLASSES)] for row in rows]
    listed += [[f"{marks}.ppm", "train", *marks] for marks in ("000100", "01010x")]
    table = write_labels(tmp_path, listed, ["image", "split", *CLASSES])
    with pytest.raises(InputError, match=r"(?s)line 11: wet is 'x', not 0 or 1.*line 10: the object is empty"):
        load(table, state_column="old,red,wet")
    assert load(table, state_column="old,red,wet", skip_bad_rows=True).fingerprint == clean


@pytest.mark.parametrize(
    ("marks", "flags", "expected"),
    [
        (["100", "010", "001"], {}, [["a"], ["b"], ["c"]]),
        (["100", "011", "000", "001"], {}, [["a"], ["b", "c"], [], ["c"]]),
        (["110", "011", "101"], {"label": "a,b"}, [["a", "b"], ["b"], ["a"]]),
    ],
)
def test_classes_may_be_one_label_or_a_set(tmp_path, rows, marks, flags, expected):
    listed = [[row[0], *row_marks] for row, row_marks in zip(rows, marks, strict=False)]
    (column,) = table_of(write_labels(tmp_path, listed, ["path", *"abc"]), **flags).columns
    assert names_of(column) == expected


def test_a_column_of_text_that_is_mostly_empty_is_no_class(tmp_path, rows, clean):
    listed = [[path, *(str(int(name in pair)) for name in CLASSES), split, ""] for path, *pair, split in rows]
    listed[0][-1] = "blurred"
    table = write_labels(tmp_path, listed, ["path", *CLASSES, "split", "notes"])
    assert load(table, state_column=",".join(STATES)).fingerprint == clean
