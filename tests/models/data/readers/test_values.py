import csv
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from czsl_models.data import size_limits
from czsl_models.data.config import TableConfig
from czsl_models.data.label_table import ColumnInfo
from czsl_models.data.tables.cells import read_paths
from czsl_models.data.tables.writing import write_labels
from czsl_models.errors import InputError
from tests.models.data.helpers import load, make_tree, names_of, picture_bytes, table_of, write

SETS = [["red"], ["green"], ["blue"], ["green", "red"], ["blue", "red"]]


@pytest.fixture
def saved(tmp_path):
    """Writes a table with these columns. Each row has a picture of its own, unless `path` gives their numbers."""

    def save(path=None, **columns):
        numbers = path or range(len(next(iter(columns.values()))))
        paths = [write(tmp_path / f"{number}.ppm", picture_bytes(number)).name for number in numbers]
        with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["path", *columns], *zip(paths, *columns.values(), strict=True)])
        return tmp_path / "table.csv"

    return save


def read(table, like=(), **flags):
    return {column.header: names_of(column) for column in table_of(table, like, **flags).columns}


@pytest.mark.parametrize(
    "form",
    [
        *(mark.join for mark in ("; ", "|", ", ", "/", "+", "\n", " ")),
        json.dumps,
        repr,
        lambda names: repr(names).replace(",", ""),
        lambda names: json.dumps({"choices": names}) if len(names) > 1 else names[0],
    ],
)
def test_a_set_is_the_same_however_it_is_written(saved, form):
    (column,) = table_of(saved(tags=list(map(form, SETS)))).columns
    assert (column.kind, names_of(column)) == ("set", SETS)


def test_lists_and_booleans_are_read_from_json_lines_and_parquet(saved, tmp_path):
    saved(tags=SETS)
    records = [{"path": f"{n}.ppm", "tags": names, "ripe": n > 1} for n, names in enumerate([*SETS[:4], []])]
    write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)).encode())
    parquet.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    expected = {"ripe": [["false"]] * 2 + [["true"]] * 3, "tags": [*SETS[:4], []]}
    assert [read(tmp_path / name, label=["ripe", "tags"]) for name in ("a.jsonl", "a.parquet")] == [expected] * 2


@pytest.mark.parametrize(
    "cells",
    [
        ["T-shirt/top", "Top", "Shoes"],
        ["Men/Shirts", "Men/Shoes", "Women/Shirts", "Women/Shoes"],
        ["very low", "low", "very high", "high"],
        ["Black &amp; White", "Black", "White"],
    ],
)
def test_a_mark_whose_pieces_do_not_recur_is_part_of_a_name(saved, cells):
    assert read(saved(label=cells)) == {"label": [[cell] for cell in cells]}


def test_a_doubtful_mark_is_asked_about(saved):
    table = saved(label=["red", "blue", "red/blue", "hot/cold", "in/out", "red"])
    with pytest.raises(InputError, match=r"'label'.*'red/blue'.*--separator / or --separator none"):
        table_of(table)
    assert [read(table, separator=mark)["label"][3] for mark in ("/", "none")] == [["cold", "hot"], ["hot/cold"]]


@pytest.mark.parametrize("cells", [["7", "7,5", "8", "8,5"], ["1", "1", "2", "4", "1/2", "1/4"]])
def test_a_decimal_comma_or_a_fraction_is_not_divided_unasked(saved, cells):
    table = saved(label=cells)
    with pytest.raises(InputError, match=r"'label'.*--separator none"):
        table_of(table)
    assert read(table, separator="none") == {"label": [[cell] for cell in cells]}


def test_three_numbers_in_a_cell_are_a_set(saved):
    assert read(saved(label=["1", "1,2", "1,2,3", "3"]))["label"][1] == ["1", "2"]


def test_empty_cells_among_sets_are_asked_about(saved):
    table = saved(tags=["a", "a|b", "", "NA", "none"], object="xyxyx")
    with pytest.raises(InputError, match=r"'tags'.*--empty none.*--empty unknown"):
        table_of(table, label=["tags", "object"])
    for empty, meaning in (("none", []), ("unknown", None)):
        assert read(table, label=["tags", "object"], empty=empty)["tags"][2:] == [meaning, None, ["none"]]


def test_an_empty_cell_is_unknown_where_sets_are_rare(saved):
    assert read(saved(state=["", "a;b", *"ab" * 10], object="xy" * 11))["state"][:2] == [None, ["a", "b"]]


def test_an_attribute_must_meet_the_object_and_need_not_meet_a_set(saved):
    early, late, always = ["a", "b", "", ""], ["", "", "x", "y"], list("xyxy")
    flags = {"label": ["colour", "product", "marks"]}
    with pytest.raises(InputError, match="'colour' is filled in no row that has 'product'"):
        table_of(saved(colour=early, product=late, marks=["m", "m|n", "n", "m"]), **flags)
    assert len(table_of(saved(colour=early, product=always, marks=["NA", "NA", "m", "m|n"]), **flags)) == 4


def test_a_whole_number_is_the_known_name_with_or_without_its_point(saved):
    grades = ColumnInfo(header="grade", kind="one", names=("1", "2.0"))
    table = saved(grade=["1.0", "2", "1.0", "10.0"])
    assert read(table, like=[grades]) == {"grade": [["1"], ["2.0"], ["1"], ["10.0"]]}
    assert read(table, label="grade", ordered="grade=1,2,10") == {"grade": [["1"], ["2"], ["1"], ["10"]]}


def test_a_column_of_one_name_or_none_is_a_set(saved):
    (column,) = table_of(saved(defect=["dent", ""]), label="defect", empty="none").columns
    assert (column.kind, column.empty_is_none, column.values) == ("set", True, ((0,), ()))


def test_an_object_with_empty_cells_stays_one_name_beside_such_a_column(saved):
    table = saved(state=["dent", "", "dent"], object=["x", "y", ""])
    assert read(table, empty="none") == {"state": [["dent"], [], ["dent"]], "object": [["x"], ["y"], None]}


def test_missing_markers_and_unlabelled_values_are_unknown(saved, caplog):
    cells = ["red", "blue", "NA", "N/A", "#N/A", "null", "nan", "\\N", "not Sure", "Skip"]
    table = saved(state=cells, object=[*"xy" * 4, "x", ""])
    assert read(table, unlabelled="Not sure,Skip")["state"] == [["red"], ["blue"], *[None] * 7]
    assert "have no label, and are left out (1)" in caplog.text


def test_rows_that_disagree_make_the_label_unknown_and_are_listed(saved, caplog):
    table = saved(path=[0, 0, 1, 1, 2], state=["red", "Red", "", "blue", "red"], object=["car", "cup", *"xxy"])
    assert read(table) == {"state": [["red"], ["blue"], ["red"]], "object": [None, ["x"], ["y"]]}
    assert "0.ppm: the object is 'car' or 'cup'" in caplog.text


def test_groups_that_share_a_picture_are_joined(saved):
    assert table_of(saved(path=[0, 0, 1, 2], label="xxyy", group="abbc")).pictures.groups == ("a", "a", "c")


@pytest.mark.parametrize("scale", ["size=small, medium,large", {"Size": ["small", "medium", "large"]}])
def test_a_scale_keeps_its_order(saved, scale):
    (column,) = table_of(saved(size=["Large", "small", "medium"]), label="size", ordered=scale).columns
    assert (column.kind, column.names, column.values) == ("ordered", ("small", "medium", "large"), ((2,), (0,), (1,)))


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"size": "abc"}, {"label": "size", "ordered": "size=a,b"}, "'size' has values that its scale lacks: c"),
        ({"size": "abc"}, {"label": "size", "ordered": "tone=a,b"}, "--ordered names 'tone'"),
        ({"size": "abc"}, {}, "give --label"),
        ({"size": "abc"}, {"label": "tone"}, "no column 'tone', which --label names"),
        ({"class": "abc", "tags": "abc"}, {}, "'class' and 'tags' could each be the label"),
        ({"label": "aaa"}, {}, "'label' has only the value 'a'"),
        ({"label": "abcdef"}, {}, "a different value in every row"),
        ({"state": ["a", "b", "", ""], "object": ["", "", "x", "y"]}, {}, "filled in no row that has 'object'"),
        ({"label": [f"a photo of thing {n} on a white table" for n in range(3)]}, {}, "'label' holds free text"),
    ],
)
def test_what_is_wrong_with_a_column_is_named(saved, columns, flags, message):
    with pytest.raises(InputError, match=message):
        table_of(saved(**columns), **flags)


def test_too_many_names_in_sets_are_refused_before_any_picture_is_opened(tmp_path):
    rows = "".join(f"{number}.jpg,sale;tag{number}\n" for number in range(size_limits.SET_NAMES))
    with pytest.raises(InputError, match="1,001 different names, and the limit is 1,000"):
        table_of(write(tmp_path / "a.csv", f"path,tags\n{rows}".encode()))


@pytest.mark.parametrize("scale", ["size", "size=a", "size=a,A", ["size=a,b", "size=b,a"]])
def test_a_malformed_scale_is_refused(scale):
    with pytest.raises(InputError, match="--ordered"):
        TableConfig.parse({"ordered": scale})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": "xy"}, "it has one label"),
        ({"state": ["a", "a;b"], "object": "xy"}, "'state' holds sets of names, such as 'a; b'"),
        ({"state": ["a", "NA"], "object": "xy"}, "line 3: the state is empty or unknown"),
    ],
)
def test_an_experiment_refuses_other_data_and_points_to_fit(saved, columns, message):
    with pytest.raises(InputError, match=f"(?s)`czsl fit`.*{message}"):
        load(saved(**columns))


@pytest.mark.parametrize("headers", [("state", "object"), ("group", "=Size", "image")])
def test_a_written_table_reads_back_the_same(saved, tmp_path, headers):
    cells = [["=a", "", "NA/x", "b"], ["s", "l", "", "s"], ["a/b", "", "NA", "b"]]
    flags = {"ordered": "group=b,=a,NA/x", "empty": "none"}
    flags = flags if len(headers) == 3 else {}
    table = table_of(saved(**dict(zip(headers, cells, strict=False))), label=headers, **flags)
    write_labels(table, tmp_path / "split.csv")
    again = table_of(tmp_path / "split.csv")
    assert (again.columns, again.fingerprint) == (table.columns, table.fingerprint)
    assert ("czsl_columns" in (tmp_path / "split.csv").read_text("utf-8")) == (len(headers) == 3)


LIKE = (
    ColumnInfo(header="size", kind="ordered", names=("small", "large")),
    ColumnInfo(header="marks", kind="set", names=("dent", "rust"), separator="/", empty_is_none=True),
    ColumnInfo(header="item", kind="one", names=("cup", "in/out")),
)


def test_a_later_table_is_read_by_a_models_columns(saved):
    table = table_of(saved(Item=["in/out"] * 2, marks=["Rust/burn", ""], size=["huge", "Small"]), LIKE)
    assert [column.names for column in table.columns] == [
        ("small", "large", "huge"),
        ("dent", "rust", "burn"),
        ("cup", "in/out"),
    ]
    assert [column.values for column in table.columns] == [((2,), (0,)), ((1, 2), ()), ((1,), (1,))]


def test_a_model_remembers_which_values_are_no_label(saved):
    (column,) = table_of(saved(label=["a", "b", "Skip"]), unlabelled="skip").columns
    assert read(saved(label=["b", "Skip"]), [column.info]) == {"label": [["b"]]}


@pytest.mark.parametrize("flags", [{}, {"empty": "none"}])
def test_a_column_that_a_later_table_lacks_is_unknown(saved, caplog, flags):
    assert read(saved(item=["cup"]), LIKE, **flags) == {"size": [None], "marks": [None], "item": [["cup"]]}
    assert "lacks these columns of the model" in caplog.text
    with pytest.raises(InputError, match="none of the model's columns, size, marks, item"):
        table_of(saved(label=["cup"]), LIKE)


@pytest.mark.parametrize("flags", [{"object_column": "thing"}, {"label": ["size", "marks", "thing"]}])
def test_a_flag_names_another_column_for_a_models(saved, flags):
    table = saved(size=["small"], marks=["dent"], item=["old"], thing=["cup"])
    assert read(table, LIKE, **flags) == {"size": [["small"]], "marks": [["dent"]], "item": [["cup"]]}


def test_a_model_of_pairs_reads_the_usual_headers_and_folders(saved, tmp_path):
    like = [ColumnInfo(header=header, kind="one", names=()) for header in ("state", "object")]
    assert read(saved(Attr=["red"], obj=["car"]), like) == {"state": [["red"]], "object": [["car"]]}
    tree = make_tree(tmp_path / "tree", "{}_{}".format, [("red", "car")])
    assert read(tree, like) == {"state": [["red"]] * 4, "object": [["car"]] * 4}
    assert read(tree, LIKE[2:]) == {"item": [["red_car"]] * 4}


@pytest.mark.parametrize(
    ("cell", "count"),
    [
        ("a.jpg, b.PNG", 2),
        ('["a.jpg", "b.jpg"]', 2),
        ("https://a.invalid/1?v=1 https://a.invalid/2", 2),
        ("red, ripe;1.jpg", 1),
        ("https://a.invalid/w_1,h_1/a.jpg", 1),
        ("NA", 1),
    ],
)
def test_a_cell_is_several_paths_only_if_each_piece_is_a_picture(cell, count):
    assert len(read_paths(cell)) == count


def test_the_pictures_of_one_cell_are_a_group(saved, tmp_path):
    saved(label="xxy")
    table = table_of(write(tmp_path / "a.csv", b"image,label\n0.ppm|1.ppm,x\n2.ppm,y\n"))
    assert (table.pictures.groups, table.columns[0].values) == (("0.ppm", "0.ppm", ""), ((0,), (0,), (1,)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "1.jpg,red,car\n2.jpg,old,car\n", "first row.*is data. Add one such as path,state,object"),
        ("a.txt", "1.jpg 3\n2.jpg 4\n", "first row.*is data. Add one such as path,label. Put commas"),
        ("a.txt", "2\nRed Round \n1.jpg  1 -1\n2.jpg -1  1\n", "as CelebA.*layout is not read"),
        ("a.json", json.dumps({"images": [{"id": 1}], "annotations": []}, indent=1), "COCO.*layout is not read"),
    ],
)
def test_a_layout_that_is_not_read_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        table_of(write(tmp_path / name, content.encode()))
