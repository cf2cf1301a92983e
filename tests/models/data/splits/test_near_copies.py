from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageOps

from czsl_models.data.config import DataConfig
from czsl_models.data.earlier_run import read_stored, with_files_of
from czsl_models.data.findings import Findings
from czsl_models.data.load import load_dataset, load_pictures, read_checked_pairs
from czsl_models.data.pairs import assemble
from czsl_models.data.picture_checks import check_picture
from czsl_models.data.splits import near_copies, thumbnails
from czsl_models.data.splits.components import linked
from czsl_models.data.splits.folds import make_folds, picture_folds, subset
from czsl_models.data.splits.near_copies import mark_near_copies
from czsl_models.data.tables.writing import write_table
from experiments.benchmarks.near_copies import CHANGES, as_rows, catalogue, one_picture, saved, trimmed
from tests.models.data.helpers import GRID, HEADER, cases, examined, split_anew, write_labels

LABEL = ("red", "car")
LEAKS = "have a near copy in another split"


def scene(seed, size=(160, 128)):
    noise = np.random.default_rng(seed).integers(20, 220, (12, 12, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def sets_of(rows):
    originals = [row.original for row in mark_near_copies(rows)]
    return sorted(sorted(each) for each in linked([row.digest for row in rows], originals) if len(each) > 1)


def sets(pictures):
    return sets_of(as_rows((picture, LABEL) for picture in pictures))


def photographs(split):
    return {path.name.partition("-")[0] for path in split.paths}


def are_apart(splits):
    return all(photographs(one).isdisjoint(photographs(other)) for one, other in combinations(splits, 2))


@pytest.fixture
def table(tmp_path):
    """Four tiny, noisy photographs of each pair, each saved at three qualities. Returns the rows of their table."""
    rows = []
    for number, pair in enumerate(GRID * 4):
        noise = np.random.default_rng(number).integers(0, 255, (32, 32, 3), np.uint8)
        for quality in (93, 95, 98):
            Image.fromarray(noise // 4 + 90).save(tmp_path / f"{number}-{quality}.jpg", quality=quality)
            rows.append([f"{number}-{quality}.jpg", *pair])
    write_labels(tmp_path, rows, HEADER[:3])
    return rows


@pytest.fixture
def config(tmp_path, table):
    return DataConfig(data=str(tmp_path / "labels.csv"))


@pytest.fixture
def cropped(tmp_path):
    """Four photographs of each pair. Each has a trimmed copy, and half of them a copy of the whole too."""
    rows = []
    for number, pair in enumerate(GRID * 4):
        picture = scene(number, (60, 60))
        versions = {"whole": picture, "trimmed": picture.crop((3, 0, 59, 58))}
        if number % 2:
            versions["mirrored"] = ImageOps.mirror(picture)
        for name, version in versions.items():
            version.save(tmp_path / f"{number}-{name}.png")
            rows.append([f"{number}-{name}.png", *pair])
    return DataConfig(data=str(write_labels(tmp_path, rows, HEADER[:3])))


def restored(dataset, config, folder):
    write_table(dataset, folder / "run/split.csv")
    stored = replace(read_stored(folder / "run/split.csv"), name=dataset.name)
    return assemble(with_files_of(config.table_config(), stored, is_split=True, is_of_pairs=True))


@pytest.mark.parametrize("kind", CHANGES)
def test_a_changed_copy_is_found(kind):
    assert sets([scene(0), scene(1), CHANGES[kind](scene(0))]) == [[0, 2]]


@pytest.mark.parametrize("size", [(171, 267), (1707, 1603)])
def test_a_jpeg_of_any_size_matches_its_png(tmp_path, size):
    scene(0, size).save(tmp_path / "a.jpg")
    scene(0).save(tmp_path / "a.png")
    one, other = (check_picture(tmp_path / name).thumbnail for name in ("a.jpg", "a.png"))
    assert thumbnails.are_copies([one], [other], [True]).all()


@pytest.mark.parametrize("side", [32, 128])
def test_products_on_white_that_differ_in_colour_shade_or_print_are_not_joined(side):
    assert sets_of(as_rows((saved(picture), pair) for picture, pair in catalogue(100, True, side))) == []


@pytest.mark.parametrize("is_lopsided", [False, True])
def test_products_that_are_trimmed_by_up_to_3_of_60_pixels_are_joined_with_their_originals_alone(is_lopsided):
    products = list(catalogue(150, is_lopsided, side=60, seed=2))
    copies = [(trimmed(picture, 0.05), pair) for picture, pair in products]
    joined = sets_of(as_rows((saved(picture), pair) for picture, pair in products + copies))
    assert joined == [[number, 150 + number] for number in range(150)]


def test_many_crops_of_one_picture_form_one_set():
    boxes = [(left, top, 160 - top, 128) for left in range(0, 12, 2) for top in range(0, 10, 2)]
    assert sets([*map(scene(0).crop, boxes), scene(1)]) == [list(range(30))]


def test_a_crop_with_another_label_or_with_a_mark_of_its_own_is_not_joined():
    crop, marked = trimmed(scene(0), 0.05), trimmed(scene(0), 0.05)
    marked.paste("white", (70, 60, 76, 66))
    assert sets([scene(0), marked]) == []
    assert sets_of(as_rows(zip([scene(0), crop], GRID, strict=False))) == []


def test_pictures_that_are_plain_within_their_borders_are_not_crops_of_each_other():
    framed = [scene(seed, (200, 200)) for seed in range(6)]
    for picture in framed:
        picture.paste("white", (6, 6, 194, 194))
    assert sets(framed) == []


def test_a_crop_is_as_similar_as_any_other_copy():
    pictures = scene(0), scene(0).crop((9, 0, 160, 120)), scene(1)
    whole, crop, other = (row.thumbnail for row in as_rows((picture, LABEL) for picture in pictures))
    assert thumbnails.similarity(whole, crop) > 0.99
    assert thumbnails.similarity(whole, other) < 0.5


def test_another_hue_is_no_copy_even_with_the_same_label():
    assert sets([scene(0), Image.merge("RGB", scene(0).split()[::-1])]) == []


def test_a_copy_with_another_label_is_joined_unless_it_is_brighter():
    copies = [CHANGES[kind](scene(0)) for kind in ("mirrored", "brightness x 1.15")]
    assert sets_of(as_rows(zip([scene(0), *copies], GRID, strict=False))) == [[0, 1]]


def test_blank_and_nearly_blank_pictures_are_not_joined():
    specks = np.random.default_rng(0).integers(245, 255, (20, 32, 32), np.uint8)
    flat = [Image.new("RGB", (9, 9), (grey,) * 3) for grey in range(240, 256)]
    assert sets([*flat, *(Image.fromarray(each).convert("RGB") for each in specks)]) == []


def test_the_frames_of_a_slow_fade_do_not_form_one_set():
    found = sets(Image.blend(scene(0), scene(1), step / 150) for step in range(150))
    assert sum(map(len, found)) > 140
    assert max(map(len, found)) < 50


def test_many_copies_of_one_picture_form_one_set_with_few_comparisons(monkeypatch):
    compared = []

    def counted(ones, *rest):
        compared.extend(ones)
        return thumbnails.are_copies(ones, *rest)

    monkeypatch.setattr(near_copies, "are_copies", counted)
    assert sets_of(as_rows(one_picture(300))) == [list(range(300))]
    assert len(compared) < 6 * 300


def test_the_search_finds_what_comparing_all_pairs_finds_in_any_order(monkeypatch):
    monkeypatch.setattr(near_copies, "LEAF", 12)
    pictures = [*catalogue(20, side=128), *((scene(seed), LABEL) for seed in range(20))]
    copies = [
        (change(pictures[at][0]), pictures[at][1])
        for at, change in zip(range(12, 40, 2), [*CHANGES.values()] * 2, strict=False)
    ]
    rows = as_rows(pictures + copies)
    pairs = list(combinations(range(len(rows)), 2))
    ones, others = ([rows[position].thumbnail for position in side] for side in zip(*pairs, strict=True))
    same_label = [rows[one].pair == rows[other].pair for one, other in pairs]
    matched = thumbnails.are_copies(ones, others, same_label) | (thumbnails.are_crops(ones, others) & same_label)
    assert matched.sum() > 10
    assert sets_of(rows) == np.array(pairs)[matched].tolist()
    assert mark_near_copies(rows[::-1])[::-1] == mark_near_copies(rows)


@pytest.mark.usefixtures("cache")
def test_a_search_is_remembered_until_a_picture_or_a_label_changes(monkeypatch):
    rows = as_rows([*one_picture(3), (scene(7), LABEL)])
    plain = mark_near_copies(rows)
    searches = []

    def counted(rows, search=near_copies.find_centres):
        searches.append(rows)
        return search(rows)

    monkeypatch.setattr(near_copies, "find_centres", counted)
    monkeypatch.setattr(near_copies, "REMEMBERED_PICTURES", 0)
    assert mark_near_copies(rows) == mark_near_copies(rows[::-1])[::-1] == plain
    assert (sum(bool(row.original) for row in plain), len(searches)) == (3, 1)
    mark_near_copies([*rows[:3], rows[3]._replace(cells=("other", "label"))])
    assert all(row.original for row in mark_near_copies([*rows[:3], rows[3]._replace(thumbnail=rows[0].thumbnail)]))
    assert len(searches) == 3


def test_a_split_and_both_kinds_of_folds_keep_copies_together_and_count_them(config, caplog):
    assert are_apart(load_dataset(config).splits.values())
    assert "108 pictures are near copies. Each of these groups stays in one split (36)" in caplog.text
    assert LEAKS not in caplog.text
    whole = load_pictures(config)
    assert set(Counter(whole.splits["train"].groups).values()) == {3}
    assert all(are_apart(fold.splits.values()) for fold in make_folds(whole, 3, 0))
    assert are_apart([subset(whole.splits["train"], rows) for rows in picture_folds(whole.splits["train"], 4, 0)])


def test_copies_unite_the_users_groups(tmp_path, table):
    groups = {"0-93.jpg": "b", "0-98.jpg": "a", "9-93.jpg": "B", "1-93.jpg": "c", "1-95.jpg": "c", "1-98.jpg": "c"}
    path = write_labels(tmp_path, [[*row, groups.get(row[0], "")] for row in table], [*HEADER[:3], "group"])
    sizes = Counter(load_pictures(DataConfig(data=str(path))).splits["train"].groups)
    assert (sizes["a and near copies"], sizes["c"], len(sizes)) == (6, 3, 35)


def test_a_users_split_is_kept_and_its_leaks_are_counted(tmp_path, table):
    rows = [[*row, split] for row, split in zip(table, ["train"] * 106 + ["val", "test"], strict=True)]
    found = examined(write_labels(tmp_path, rows))
    assert [len(split) for split in found.dataset.splits.values()] == [106, 1, 1]
    assert ["35-93.jpg (train)" in case for case in cases(found.findings.warnings, LEAKS)] == [True, True]


def test_a_new_copy_follows_its_picture_in_a_kept_split(tmp_path, table, config):
    write_labels(tmp_path, table[::3], HEADER[:3])
    before = split_anew(config, tmp_path / "first.csv").dataset
    write_labels(tmp_path, table, HEADER[:3])
    after = split_anew(config, tmp_path / "second.csv", keep=tmp_path / "first.csv").dataset
    assert list(map(photographs, after.splits.values())) == list(map(photographs, before.splits.values()))


def test_crops_stay_in_one_split(cropped):
    assert are_apart(load_dataset(cropped).splits.values())


@pytest.mark.parametrize(("load", "warning"), [(load_dataset, LEAKS), (load_pictures, "This run does not keep each")])
def test_a_run_that_found_no_copies_keeps_its_split_and_is_told_of_them(tmp_path, config, load, warning, caplog):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("czsl_models.data.load.mark_near_copies", list)
        old = load(config)
    assert restored(old, config, tmp_path) == old != load(config)
    assert warning in caplog.text


@pytest.mark.parametrize("load", [load_dataset, load_pictures])
def test_a_run_keeps_its_groups_when_the_search_finds_others(tmp_path, config, load, monkeypatch):
    first = load(config)
    monkeypatch.setattr(thumbnails, "EDGE_TOLERANCE", 1e-3)
    monkeypatch.setattr(thumbnails, "CROP_TOLERANCE", 1e-3)
    assert load(config).fingerprint != first.fingerprint
    assert restored(first, config, tmp_path) == first


@pytest.mark.parametrize("name", ["set-cards", "chop", "vegnet"])
def test_different_photographs_in_one_frame_are_not_joined(photos, name):
    assert not any(
        row.original for row in read_checked_pairs(DataConfig(data=str(photos / name)).table_config(), Findings()).rows
    )
