from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from czsl_models.core.model import build_model
from czsl_models.core.settings import Settings
from czsl_models.data.config import TableConfig
from czsl_models.data.dataset import UNLABELLED, WITH_COPIES
from czsl_models.data.load import load_table
from czsl_models.tagging import shots as search
from czsl_models.tagging.folds import plan_folds
from czsl_models.tagging.shipping import cross_validate
from czsl_models.tagging.shots import find_neighbours, find_shots, group_shots, with_shots_grouped
from czsl_models.tagging.training import first_pairs
from tests.catalogue import COLUMNS, leaf_rows, product_rows, write_rows
from tests.small import CPU

WIDTH = 64


def things_in_classes(classes, shots, separation):
    """Unit vectors, their labels and their things. `classes` has each thing's, and `shots` its number of pictures."""
    torch.manual_seed(0)
    things = np.arange(len(classes)).repeat(shots)
    places = separation * torch.randn(max(classes) + 1, WIDTH)[classes] + torch.randn(len(classes), WIDTH)
    vectors = F.normalize(places[things] + 0.2 * torch.randn(len(things), WIDTH))
    return vectors, np.array(classes)[things, None], things


def repeated(things):
    return [np.flatnonzero(things == thing).tolist() for thing in np.flatnonzero(np.bincount(things) > 1)]


@pytest.mark.parametrize(
    ("classes", "shots", "separation"),
    [
        pytest.param([n % 30 for n in range(300)], [1, 2, 3] * 100, 0.5, id="a hard set"),
        pytest.param([n % 30 for n in range(300)], [1, 2, 3] * 100, 5, id="an easy set"),
        pytest.param([0, 1] * 150, [1, 2, 3] * 100, 5, id="two easy classes"),
        pytest.param(list(range(100)), 2, 0.5, id="one thing in each class"),
        pytest.param([*range(50), *[50, 51] * 10], 7, 0.5, id="many shots of a class's only thing"),
        pytest.param([0, 1] * 150, [120, *[1] * 299], 0.5, id="a long burst"),
    ],
)
def test_the_shots_of_each_thing_are_found(classes, shots, separation):
    vectors, labels, things = things_in_classes(classes, shots, separation)
    sets, truth = group_shots(vectors, labels), repeated(things)
    assert all(any(set(thing) <= set(rows) for rows in sets) for thing in truth)
    assert sum(rows not in truth for rows in sets) <= 0.05 * len(classes)


@pytest.mark.parametrize(
    "classes",
    [[0, 1] * 300, list(range(20)) * 8, [*[0] * 100, *list(range(1, 30)) * 3]],
    ids=["two classes", "a grid", "a long tail"],
)
def test_an_easy_class_is_not_taken_for_one_thing(classes):
    vectors, labels, _ = things_in_classes(classes, 1, separation=5)
    sizes = list(map(len, group_shots(vectors, labels)))
    assert max(sizes, default=0) <= 4
    assert sum(sizes) <= 0.15 * len(classes)


def test_a_chain_does_not_swallow_a_class():
    """Each class is a curve, along which every picture is near to the next."""
    torch.manual_seed(0)
    along, labels = torch.rand(600, 1), np.arange(600)[:, None] % 2
    vectors = F.normalize(5 * torch.randn(2, WIDTH)[labels[:, 0]] + 4 * along + 0.1 * torch.randn(600, WIDTH))
    assert max(map(len, group_shots(vectors, labels)), default=0) < 10


def test_an_empty_cell_divides_no_shots_and_another_label_does():
    vectors, labels, _ = things_in_classes([n % 10 for n in range(50)], 2, 0.5)
    labels = labels.repeat(2, 1)
    labels[0, 0], labels[2, 0] = UNLABELLED, 99
    things = group_shots(vectors, labels)
    assert ([0, 1] in things, [2, 3] in things) == (True, False)


def test_the_forest_finds_what_comparing_all_pictures_finds(monkeypatch):
    vectors, labels, _ = things_in_classes([n % 40 for n in range(1000)], 2, 1)
    by_forest = group_shots(vectors, labels)
    monkeypatch.setattr(search, "LEAF", len(vectors))
    monkeypatch.setattr(search, "TREES", 1)
    plain = torch.cdist(vectors, vectors).numpy().min(1, where=labels != labels.T, initial=np.inf)
    assert find_neighbours(vectors, labels).to_other_labels == pytest.approx(plain, abs=1e-4)
    assert sorted(by_forest) == sorted(group_shots(vectors, labels))


def test_ten_times_the_pictures_take_ten_times_the_comparisons(monkeypatch):
    compared, distances = [], torch.cdist
    monkeypatch.setattr(torch, "cdist", lambda one, other: compared.append(len(one) ** 2) or distances(one, other))
    totals = []
    for count in (500, 5000):
        compared.clear()
        group_shots(*things_in_classes([0, 1] * (count // 2), 1, 5)[:2])
        totals.append(sum(compared))
    assert totals[1] <= 11 * totals[0]


@pytest.fixture(scope="module")
def settings(clip):
    return Settings.parse({"model": {"name": "gda", "shrinkage": 0.1, "zero_shot_weight": 0}, "backbone": clip})


def loaded(folder, rows):
    return load_table(TableConfig(data=str(write_rows(folder / "labels.csv", rows)), **COLUMNS))


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    return loaded(folder, product_rows(folder, 60))


def shots_of(settings, data):
    return find_shots(build_model(settings, first_pairs(data)[1], CPU), data)


def with_pictures(data, pictures):
    return replace(data, pictures=pictures)


def test_shots_stay_in_one_fold_whatever_the_order_of_the_rows(settings, products):
    shots, pictures = shots_of(settings, products), products.pictures
    assert shots == shots_of(settings, products.take(range(len(pictures))[::-1]))
    names = [path.name.partition("-")[0] for path in pictures.paths]
    for part in plan_folds(products, 0, shots):
        assert {names[row] for row in part.train}.isdisjoint(names[row] for row in part.held_out)


def test_given_groups_are_never_merged_but_take_in_shots_that_have_none(settings, products):
    pictures = products.pictures
    names = [path.stem for path in pictures.paths]

    def count_groups(groups):
        data = with_pictures(products, replace(pictures, groups=tuple(groups)))
        return len(set(with_shots_grouped(data, shots_of(settings, data)).pictures.groups))

    assert count_groups(names) == 180
    assert count_groups("" if name.endswith("-0") else name for name in names) == 120
    assert count_groups(name + WITH_COPIES for name in names) == pytest.approx(60, abs=2)


def test_a_model_with_no_frozen_network_is_described_by_its_pixels(settings, products):
    model = build_model(settings, first_pairs(products)[1], CPU)
    model.extractor, model.backbone_info = None, replace(model.backbone_info, architecture="")
    assert len(find_shots(model, products).things) == 60


@pytest.mark.parametrize("colour_noise", [0.5, 0.1], ids=["hard", "easy"])
def test_without_repeats_the_promise_moves_by_under_a_point(settings, tmp_path, colour_noise):
    data = loaded(tmp_path, leaf_rows(tmp_path, 400, 0, colour_noise))
    before = cross_validate([settings], data, CPU).expected.all
    after = cross_validate([settings], data, CPU, shots_of(settings, data)).expected.all
    assert after == pytest.approx(before, abs=1)
