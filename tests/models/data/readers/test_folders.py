import pytest

from czsl_models.errors import InputError
from tests.models.data.helpers import GRID, folder_from, load, make_tree, picture_bytes, table_of, write, write_labels


@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("{0}_{1}", None),
        ("{1} {0}", "object/state"),
        ("{0}/{1}", "state/object"),
        ("{1}/{0}", "object/state"),
        ("{1}___{0}", "object/state"),
    ],
)
def test_every_layout_gives_the_same_data(tmp_path, form, order):
    plain = load(make_tree(tmp_path / "plain", "{} {}".format))
    assert plain.vocabulary.states == ("old", "red", "wet")
    assert load(make_tree(tmp_path / "other", form.format), folder_order=order).fingerprint == plain.fingerprint


@pytest.mark.parametrize("names", [["coffee_mug", "desk_lamp", "desk_fan"], ["cat", "dog"], ["red car", "red cup"]])
def test_folders_whose_words_do_not_recur_are_one_label(tmp_path, names):
    (column,) = table_of(make_tree(tmp_path, "{}{}".format, [(name, "") for name in names])).columns
    assert (column.header, column.names) == ("label", tuple(sorted(names)))


def test_a_flag_takes_folders_of_pairs_as_one_label(tmp_path):
    (column,) = table_of(make_tree(tmp_path, "{} {}".format), label="item").columns
    assert (column.header, len(column.names)) == ("item", len(GRID))


@pytest.mark.parametrize(("lower", "groups"), [("2026-01", 1), ("SKU-1001", len(GRID))])
def test_a_lower_level_of_dates_or_ids_is_no_label(tmp_path, lower, groups):
    table = table_of(make_tree(tmp_path, f"{{}} {{}}/{lower}".format))
    assert ([len(column.names) for column in table.columns], len(set(table.pictures.groups))) == ([3, 3], groups)


@pytest.mark.parametrize(("files", "message"), [((), "no labelled pictures"), (("data.yaml", "labels/0.txt"), "YOLO")])
def test_folders_that_only_hold_pictures_are_no_labels(tmp_path, files, message):
    for name in ("images/0.ppm", "batch-2/0.ppm", *files):
        write(tmp_path / name, picture_bytes(0))
    with pytest.raises(InputError, match=message):
        table_of(tmp_path)


def test_two_levels_need_their_order(tmp_path):
    with pytest.raises(InputError, match="--folder-order"):
        load(make_tree(tmp_path, "{}/{}".format))


def test_a_separator_that_halves_every_name_settles_names_of_several_words(tmp_path):
    pairs = [(state, obj.replace("cup", "tea cup")) for state, obj in GRID]
    assert load(make_tree(tmp_path, "{}_{}".format, pairs)).vocabulary.objects == ("car", "dog", "tea cup")


def test_a_name_that_can_be_cut_in_two_places_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"(?s)Rename them.*dark red car"):
        load(make_tree(tmp_path, "{} {}".format, [*GRID, ("dark red", "car")]))


def test_litter_is_ignored_and_upper_case_extensions_are_not(tmp_path, caplog):
    for name in (".DS_Store", "red car/Thumbs.db", "red car/._0.jpg", "red car/A.JPG", "red car/notes.txt"):
        write(tmp_path / name, picture_bytes(999))
    assert sum(map(len, load(make_tree(tmp_path, "{} {}".format)).splits.values())) == 4 * len(GRID) + 1
    assert "notes.txt" in caplog.text
    assert "Thumbs.db" not in caplog.text


def test_a_picture_outside_the_labelled_folders_is_named(tmp_path):
    write(tmp_path / "loose.png", picture_bytes(999))
    with pytest.raises(InputError, match=r"loose\.png"):
        load(make_tree(tmp_path, "{} {}".format))


def test_top_folders_may_name_the_splits(tmp_path, rows):
    for path, state, obj, split in rows:
        write(tmp_path / "tree" / split / f"{state} {obj}" / "a.ppm", (tmp_path / path).read_bytes())
    assert load(tmp_path / "tree").fingerprint == load(write_labels(tmp_path, rows)).fingerprint


def test_real_photographs_read_as_a_tree():
    dataset = load(folder_from("CZSL_TEST_PHOTOS") / "vegnet" / "images", folder_order="object/state")
    assert dataset.vocabulary.states == ("damaged", "dried", "old", "ripe", "unripe")
    assert sum(map(len, dataset.splits.values())) == 1604


def test_a_folder_among_splits_that_is_no_split_is_named(tmp_path):
    for number, top in enumerate(["train", "eval", "test"]):
        write(tmp_path / top / "red car" / "a.ppm", picture_bytes(number))
    with pytest.raises(InputError, match="test and train are folders of splits, but eval"):
        load(tmp_path, folder_order="state/object")


def test_runs_kept_beside_the_pictures_are_passed_over(tmp_path):
    for number, (state, obj) in enumerate(GRID * 3):
        write(tmp_path / f"{state} {obj}" / f"{number}.ppm", picture_bytes(number))
    before = load(tmp_path).fingerprint
    for name in ("runs/mlflow.db", "runs/a/trials/0/x", "mine/run.json", "mine/trials/0/y/z", "mlartifacts/a/b/c/d"):
        write(tmp_path / name, b"")
    assert load(tmp_path).fingerprint == before


def test_names_of_several_words_are_cut_at_three_underscores(tmp_path):
    pairs = [(state.replace("old", "Black_rot"), obj.replace("cup", "Pepper,_bell")) for state, obj in GRID]
    vocabulary = load(make_tree(tmp_path, "{}___{}".format, pairs)).vocabulary
    assert (vocabulary.states, vocabulary.objects) == (("Black_rot", "red", "wet"), ("Pepper,_bell", "car", "dog"))


def test_a_refusal_to_split_shows_the_names_that_were_read(tmp_path):
    make_tree(tmp_path, "{}/{}".format, [("Good", "Lime_Good"), ("Bad", "Lime_Bad")])
    with pytest.raises(InputError, match=r"states read are: Bad, Good\. The objects are: Lime_Bad, Lime_Good"):
        load(tmp_path, folder_order="state/object")


def test_roboflows_copies_of_a_photograph_share_a_split(tmp_path):
    for number in range(len(GRID) * 12):  # every folder has photographs named 0 to 3
        name = f"{'{} {}'.format(*GRID[number // 12])}/{number % 4}_jpg.rf.{number:032x}.jpg"
        write(tmp_path / name, picture_bytes(number))
    splits = load(tmp_path).splits.values()
    photographs = [{(path.parent, path.name[0]) for path in split.paths} for split in splits]
    assert sum(map(len, photographs)) == len(set().union(*photographs)) == 4 * len(GRID)
