import logging
import re
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from czsl_models.core.settings import Settings
from czsl_models.data.config import TableConfig
from czsl_models.data.load import load_table
from czsl_models.inference.prediction import Predictor
from czsl_models.tagging import folds, training
from czsl_models.tagging.shipping import cross_validate, ship
from tests.catalogue import HEADER, catalogue_rows, leaf_rows, with_gaps, write_rows
from tests.small import CPU


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return catalogue_rows(tmp_path_factory.mktemp("early"), 300)


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return np.array(catalogue_rows(tmp_path_factory.mktemp("later"), 600, seed=1))


def pairs_in(table):
    return set(training.first_pairs(table)[0].pairs)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def loaded(rows, *others):
        path = write_rows(tmp_path_factory.mktemp("table") / "labels.csv", rows)
        return load_table(TableConfig(data=str(path), label=("colour", *others, "product")))

    return loaded


@pytest.fixture(scope="module")
def table(load, rows):
    return load(rows)


@pytest.fixture(scope="module")
def fit(clip):
    def fitted(data, model="gda", new_share=None, **changes):
        quick = {"gda": {"shrinkage": 0.3, "zero_shot_weight": 0}, "stack": {"held_out": 60}}.get(model, {})
        settings = Settings.parse({"model": {"name": model, **quick}, "backbone": clip}).replace(changes)
        validation = cross_validate([settings], data, CPU, new_share=new_share)
        return validation, Predictor(ship(settings, data, validation.rules, CPU))

    return fitted


@pytest.fixture(scope="module")
def fit_table(fit, table):
    """Fits each model to `table` only once."""

    @cache
    def fitted(model, new_share):
        changes = {"epochs": 20, "train.learning_rate": 0.2, "train.batch_size": 128} if model == "probe" else {}
        return fit(table, model, new_share, **changes)

    return lambda model, new_share=None: fitted(model, new_share)


@pytest.mark.parametrize("model", ["stack", "gda", "probe"])
def test_the_promise_the_confidence_and_the_thresholds_hold_on_later_pictures(fit_table, later, model):
    validation, predictor = fit_table(model)
    tags = predictor.tag(later[:, 0], precision=0.9)
    accuracy = 100 * ((tags["state"] == later[:, 1]) & (tags["object"] == later[:, 3])).mean()
    low, high = validation.expected.interval["all"]
    assert 30 < low - 3 <= accuracy <= high + 3  # the later pictures are a sample too
    assert 100 * tags["probability"].mean() == pytest.approx(accuracy, abs=6)
    assert tags["Colour_accepted"].mean() > 0.3
    assert (tags["Colour"] == later[:, 1])[tags["Colour_accepted"]].mean() >= 0.9 - 0.025  # two standard errors
    assert tags["unfamiliar"].mean() <= 0.07  # a percentile of 300 pictures is rough
    strange = [Image.new("RGB", (16, 16), colour) for colour in ("white", "black", (250, 250, 250))]
    marked = predictor.tag(strange, precision=0.01)
    assert marked["unfamiliar"].all()
    assert not marked[["accepted", "Colour_accepted", "Product_accepted"]].to_numpy().any()


def test_the_share_of_new_pairs_moves_the_answers_and_the_promise(fit_table, later):
    (few, rare), (many, often) = (fit_table("gda", share) for share in (0, 0.8))
    assert rare.tag(later[:, 0])["seen"].all()
    assert often.tag(later[:, 0])["seen"].mean() < 0.9
    expected = many.expected
    assert expected.all == pytest.approx(0.8 * expected.unseen + 0.2 * expected.seen, abs=0.5)
    assert (few.expected.new_share, few.expected.unseen, expected.new_share) == (0, 0, 80)


def test_an_impossible_pair_is_neither_answered_nor_advised(load, fit, tmp_path):
    data, later = load(leaf_rows(tmp_path, 400, 0)), [row[0] for row in leaf_rows(tmp_path, 300, 1)]
    (validation, by_default), (floored, at_a_tenth) = (fit(data, new_share=share) for share in (None, 0.1))
    assert (~by_default.tag(later)["seen"]).sum() == 0 < 10 < (~at_a_tenth.tag(later)["seen"]).sum()
    assert all(
        suggestion.pictures for suggestion in [*validation.advice.photograph_next, *floored.advice.photograph_next]
    )


def test_a_grid_with_one_group_for_each_pair_does_not_answer_only_its_holes(table, fit, later):
    pictures = replace(table.pictures, groups=tuple(map(str, training.first_pairs(table)[0].labels)))
    _, predictor = fit(replace(table, pictures=pictures))
    assert predictor.tag(later[:200, 0])["seen"].mean() > 0.7


@pytest.mark.parametrize("new_share", [None, 0.8])
def test_models_are_compared_by_their_promise(fit_table, new_share):
    (stack, _), (gda, _) = (fit_table(model, new_share) for model in ("stack", "gda"))
    assert stack.lead_over(gda).mean == pytest.approx(stack.expected.all - gda.expected.all)


def test_each_figure_has_the_commonest_answers_beside_it(load, fit, rows):
    by_chance = [[path, colour, "light" if n % 7 else "dark", name] for n, (path, colour, _, name) in enumerate(rows)]
    expected = fit(load(by_chance, "finish"), "stack")[0].expected
    rates = list(expected.labels.values())
    assert expected.commonest["all"] == pytest.approx(max(Counter((row[1], row[3]) for row in rows).values()) / 3)
    for column, rate in enumerate(rates, 1):
        ((name, count),) = Counter(row[column] for row in by_chance).most_common(1)
        assert (rate.commonest_answer, rate.commonest) == (name, pytest.approx(count / 3))
    assert [rate.beats_commonest for rate in (*rates, expected)] == [True, False, True, True]


def test_every_phase_reports_its_progress_to_the_end(load, fit, rows, monkeypatch, caplog):
    monkeypatch.setattr("czsl_models.io.progress.FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr("czsl_models.io.progress.NEXT_LINE_SECONDS", 0)
    with caplog.at_level(logging.INFO, "czsl_models"):
        fit(load(rows[:100], "finish"), "stack")
    ended = re.findall(r"^(.*): (\d+) of \2$", "\n".join(caplog.messages), re.MULTILINE)
    assert {phase for phase, _ in ended} >= {"Cross-validating", "Calibrating"}


def test_a_name_with_one_picture_counts_as_wrong_and_as_new(load, fit, rows):
    renamed = [
        [path, colour, finish, f"one-off {n}" if n < 30 else name]
        for n, (path, colour, finish, name) in enumerate(rows)
    ]
    validation, _ = fit(load(renamed))
    assert validation.expected.new_names == pytest.approx(10, abs=1)
    assert {each.accuracy for each in validation.advice.labels[1].names if each.name.startswith("one-off")} == {0}


def test_empty_cells_cost_little(load, fit, rows, later):
    (_, whole), (validation, partial) = (fit(load(each, "finish"), "stack") for each in (rows, with_gaps(rows)))
    before, after = (each.tag(later[:, 0]) for each in (whole, partial))
    for column, header in enumerate(("Colour", "Finish", "Product"), 1):
        assert (after[header] == later[:, column]).mean() > (before[header] == later[:, column]).mean() - 0.05
        assert validation.expected.labels[header].pictures == sum(bool(row[column]) for row in with_gaps(rows))


def test_advice_finds_wrong_labels_and_names_only_likely_pairs(load, fit, rows):
    (common, _), (other, _) = Counter(row[1] for row in rows).most_common(2)
    changed = next(row for row in rows if row[1] == common)
    validation, _ = fit(load([[row[0], other, *row[2:]] if row is changed else row for row in rows]), "stack")
    assert changed[0] in [each.path for each in validation.advice.suspects]
    gains = [each.gain for each in validation.advice.photograph_next]
    assert gains == sorted(gains, reverse=True) != []
    pairs = {(row[1], row[3]) for row in rows}
    for each in validation.advice.photograph_next:
        partners = sum(state == each.state for state, _ in pairs), sum(obj == each.object for _, obj in pairs)
        assert each.pictures or (partners[0] >= 5 and partners[1] >= 4)


def test_folds_keep_groups_and_near_copies_whole_and_hold_pairs_out_only_if_few_are_new(table, load, rows):
    pictures = replace(table.pictures, groups=tuple(str(n // 2) for n in range(300)))
    pictures = replace(pictures, originals=tuple(str((n + 1) // 2) if n % 4 in (1, 2) else "" for n in range(300)))
    parts = folds.plan_folds(replace(table, pictures=pictures), 0)
    of_pictures = [part for part in parts if not part.is_of_pairs]
    assert sorted(row for part in of_pictures for row in part.held_out) == list(range(300))
    assert all({row // 4 for row in part.train}.isdisjoint(row // 4 for row in part.held_out) for part in of_pictures)
    held = [pairs_in(table) - pairs_in(table.take(part.train)) for part in parts if part.is_of_pairs]
    assert set.union(*held) == pairs_in(table)
    singles = [[path, f"colour {n % 20}", finish, f"product {n // 20}"] for n, (path, _, finish, _) in enumerate(rows)]
    assert not any(part.is_of_pairs for part in folds.plan_folds(load(singles), 0))
    assert folds.plan_folds(load(rows[:19]), 0) == []


def test_large_data_is_sampled_and_every_pair_keeps_a_reference(table, fit, monkeypatch):
    monkeypatch.setattr(training, "MOST_SUMMARISED", len(pairs_in(table)))
    monkeypatch.setattr(folds, "ENOUGH_PICTURES", 80)
    assert pairs_in(table.take(training._sample(table))) == pairs_in(table)
    assert 80 <= fit(table)[0].expected.labels["Colour"].pictures < 120


def test_a_model_that_trains_gets_as_few_folds_as_its_promise_needs(table, monkeypatch):
    def counts(**planning):
        return Counter(part.is_of_pairs for part in folds.plan_folds(table, **planning))

    assert (counts(), counts(pair_folds=None)) == ({False: 10, True: 5}, {False: 10})
    assert counts(is_trained=True)[False] == 5
    assert 0 < counts(is_trained=True)[True] < 5
    monkeypatch.setattr(folds, "ENOUGH_IF_TRAINED", 100)
    assert counts(is_trained=True)[False] == 2


def test_a_folds_file_is_read_only_if_it_is_sound_and_of_the_same_pictures(load, rows, clip):
    data = load(rows[:60])
    first, second, *_ = folds.plan_folds(data)
    scored = folds.score_fold([Settings.parse({"model": {"name": "gda"}, "backbone": clip})], data, first, CPU)
    content = scored.as_file()
    torch.testing.assert_close(folds.ScoredFold.read(content, data, first).tensors, scored.tensors)
    flipped = content[:-5] + bytes([content[-5] ^ 1]) + content[-4:]
    for case in ((content[:-1], data, first), (flipped, data, first), (content, data, second)):
        assert folds.ScoredFold.read(*case) is None
    assert folds.ScoredFold.read(content, load(rows[1:61]), first) is None


def test_the_surest_mistakes_stand_beside_pictures_that_their_fold_trained_on(fit_table, rows):
    validation, _ = fit_table("gda")
    plan, row_of = folds.plan_folds(validation.table), {row[0]: number for number, row in enumerate(rows)}
    mistakes = validation.advice.mistakes
    assert [mistake.probability for mistake in mistakes] == sorted(m.probability for m in mistakes)[::-1] != []
    for mistake in mistakes:
        column, row = HEADER.index(mistake.column), row_of[mistake.path]
        fold = next(fold for fold in plan if row in fold.held_out)
        assert rows[row][column] == mistake.label != mistake.answer
        for neighbour in mistake.nearest:
            assert row_of[neighbour.path] in fold.train
            assert rows[row_of[neighbour.path]][column] == neighbour.label


@pytest.mark.parametrize("column", [1, 2], ids=["the only attribute", "a second attribute"])
def test_an_attribute_that_only_some_products_have_does_not_favour_those(load, fit, fit_table, rows, later, column):
    some = [name for name, _ in Counter(row[3] for row in rows).most_common(2)]
    sparse = [[cell if at != column or row[3] in some else "" for at, cell in enumerate(row)] for row in rows]
    (_, whole), (validation, partial) = fit_table("stack"), fit(load(sparse, *["finish"] * (column == 2)), "stack")
    before, after = ((each.tag(later[:, 0])["Product"] == later[:, 3]).mean() for each in (whole, partial))
    assert after > before - 0.08  # it lacks most of its labels too
    assert (validation.expected.with_pair < 100) == (column == 1)


def test_folds_of_pairs_divide_no_group_and_one_complete_row_gives_no_folds(table, load, rows):
    pictures = replace(table.pictures, groups=tuple(str(n // 3) for n in range(300)))
    parts = folds.plan_folds(replace(table, pictures=pictures), 0)
    assert parts[-1].is_of_pairs
    assert all({row // 3 for row in part.train}.isdisjoint(row // 3 for row in part.held_out) for part in parts)
    halves = [[path, colour * (n % 2), "", name * (1 - n % 2)] for n, (path, colour, _, name) in enumerate(rows[1:80])]
    assert folds.plan_folds(load([rows[0], *halves]), 0) == []
