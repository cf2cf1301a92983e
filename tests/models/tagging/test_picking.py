from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from czsl_models.data.config import CollectionConfig
from czsl_models.data.readers.name_lists import names_csv
from czsl_models.errors import InputError
from czsl_models.tagging import picking
from czsl_models.tagging.collection import Collection, GivenLabel
from czsl_models.tagging.picking import Draft, herd
from tests.taggers import KINDS, draw_table


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    folder = tmp_path_factory.mktemp("things")
    (folder / "broken.jpg").write_text("no picture")
    return folder, draw_table(folder, 120, seed=5)


@pytest.fixture(scope="module")
def config(things, clip, tmp_path_factory):
    names = tmp_path_factory.mktemp("names") / "names.csv"
    names.write_bytes(names_csv(KINDS["mixed"]))
    return CollectionConfig(data=str(things[0]), names=str(names), backbone=clip)


@pytest.fixture(scope="module")
def collection(config):
    return Collection.open(config)


@pytest.fixture(scope="module")
def truth(things, collection):
    """Each row's names in the three columns."""
    table = things[1]
    rows = map(table.pictures.paths.index, collection.pictures.paths)
    return [tuple(tuple(column.names[name] for name in column.values[row]) for column in table.columns) for row in rows]


def test_an_unreadable_picture_is_listed_and_has_no_row(things, collection):
    assert list(collection.unreadable) == [things[0] / "broken.jpg"]
    assert len(collection.pictures) == 120


def test_labelling_batch_by_batch_takes_each_picture_once_and_learns_every_kind_of_column(collection, truth):
    labels = {}
    for _ in range(3):
        batch = Draft(collection, labels).next_batch(20, skip=[0, 1])
        assert [pick.drawn for pick in batch] == ["random"] * 4 + ["chosen"] * 16
        assert all((pick.suggestions is None) == (pick.drawn == "random") for pick in batch)
        labels |= {pick.row: GivenLabel(truth[pick.row], pick.drawn) for pick in batch}
    assert len(labels) == 60
    assert labels.keys().isdisjoint([0, 1])
    others = sorted(set(range(120)) - labels.keys())
    answers = Draft(collection, labels).suggest(others)
    for column in range(3):
        assert sum(answer[column].names == truth[row][column] for row, answer in zip(others, answers, strict=True)) > 45


def test_the_random_pictures_do_not_depend_on_those_that_were_chosen(collection, truth):
    first = Draft(collection, {}).next_batch(60)
    random = [pick.row for pick in first if pick.drawn == "random"]
    labels = {pick.row: GivenLabel(truth[pick.row], pick.drawn) for pick in first if pick.drawn == "chosen"}
    assert [pick.row for pick in Draft(collection, labels).next_batch(10)][:2] == random[:2]
    assert [pick.row for pick in Draft(collection, {}, seed=1).next_batch(60)][:12] != random


def test_batches_of_one_picture_draw_a_fifth_at_random_too(collection, truth):
    labels = {}
    for _ in range(5):
        (pick,) = Draft(collection, labels).next_batch(1)
        labels[pick.row] = GivenLabel(truth[pick.row], pick.drawn)
    assert [label.drawn for label in labels.values()].count("random") == 1


def test_a_batch_larger_than_what_is_left_takes_it_all(collection):
    assert sorted(pick.row for pick in Draft(collection, {}).next_batch(500)) == list(range(120))


def test_a_large_collection_is_weighed_by_a_sample(collection, monkeypatch):
    monkeypatch.setattr(picking, "MOST_WEIGHED", 30)
    assert len({pick.row for pick in Draft(collection, {}).next_batch(10)}) == 10


def test_with_no_columns_every_picture_is_drawn_at_random(config):
    batch = Draft(Collection.open(config.replace({"names": None})), {}).next_batch(5)
    assert [pick[1:] for pick in batch] == [("random", None)] * 5


def test_a_name_that_only_a_label_has_is_added(collection):
    draft = Draft(collection, {3: GivenLabel((("pink",), None, None))})
    assert draft.columns[0].names == ("blue", "green", "red", "pink")
    assert sum(draft.suggest([4])[0][0].probabilities.values()) == pytest.approx(1)


def test_the_accuracy_rests_on_random_labels_and_a_wrong_chosen_label_is_doubted(collection, truth):
    labels = {row: GivenLabel(truth[row][:1], "random" if row < 19 else "chosen") for row in range(60)}
    wrong = ("red",) if truth[40][0] != ("red",) else ("blue",)
    labels[40] = GivenLabel((wrong,), "chosen")
    too_few = Draft(collection, labels, collection.columns[:1])
    assert (too_few.expected, too_few.labels_needed) == (None, 1)
    assert too_few.doubts[0][:4] == (40, "Colour", wrong, truth[40][0])
    enough = Draft(collection, labels | {19: GivenLabel(truth[19][:1])}, collection.columns[:1])
    assert enough.expected.labels["Colour"].pictures == 20


def test_herding_is_the_plain_greedy_cover():
    torch.manual_seed(0)
    points, taken, weights = F.normalize(torch.randn(60, 5)), F.normalize(torch.randn(4, 5)), torch.rand(60)
    chosen = []
    for _ in range(10):
        covers = [torch.cat([taken, points[[*chosen, row]]]) @ points.T for row in range(60)]
        totals = [((cosines.amax(0) - 1) / picking.KERNEL_WIDTH).exp() @ weights for cosines in covers]
        chosen.append(int(torch.stack(totals).argmax()))
    assert herd(points, weights, taken, 10) == chosen


def test_a_search_by_a_picture_finds_it_first_from_a_row_or_a_file(config, collection):
    searched = Collection.open_to_search(config)
    assert searched.unreadable == collection.unreadable
    by_file = searched.search_like(collection.pictures.paths[7], 5)
    assert by_file == collection.search_like(7, 5)
    assert (by_file[0].row, by_file[0].score) == (7, pytest.approx(1))
    with pytest.raises(InputError, match=r"--like .*broken.jpg"):
        searched.search_like(next(iter(collection.unreadable)))


def test_a_search_by_text_ranks_as_the_names_alone_do(collection):
    column = replace(collection.columns[0], names=("red thing", "blue thing"))
    of_names = Draft(collection, {}, [column]).probabilities(range(120)).log_of_pairs
    red, blue = (sorted(collection.search(f"A {name}", 500)) for name in column.names)
    gaps = torch.tensor([one.score - other.score for one, other in zip(red, blue, strict=True)])
    assert torch.corrcoef(torch.stack([gaps, (of_names[:, 0] - of_names[:, 1]).float()]))[0, 1] > 0.999
