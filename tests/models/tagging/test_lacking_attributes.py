"""The promise and the thresholds of a column that is filled only for some products."""

from collections import Counter

import numpy as np
import pytest

from czsl_models.core.settings import Settings
from czsl_models.data.config import TableConfig
from czsl_models.data.load import load_table
from czsl_models.inference.prediction import Predictor
from czsl_models.tagging.shipping import cross_validate, ship
from tests.catalogue import COLUMNS, catalogue_rows, write_rows
from tests.small import CPU


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """The early rows and later ones. Only two products have a colour, and others are sometimes taken for them."""
    early, later = (catalogue_rows(tmp_path_factory.mktemp("shop"), 500, seed) for seed in (0, 1))
    coloured = [name for name, _ in Counter(row[3] for row in early).most_common(2)]
    return [
        np.array([[path, colour if name in coloured else "", finish, name] for path, colour, finish, name in rows])
        for rows in (early, later)
    ]


def test_an_answer_for_a_product_that_lacks_the_attribute_counts_as_wrong(tables, clip, tmp_path):
    early, later = tables
    data = load_table(TableConfig(data=str(write_rows(tmp_path / "labels.csv", early)), **COLUMNS))
    settings = Settings.parse({"model": {"name": "stack", "held_out": 60}, "backbone": clip})
    validation = cross_validate([settings], data, CPU)
    predictor = Predictor(ship(settings, data, validation.rules, CPU))

    tags = predictor.tag(later[:, 0], precision=0.8).fillna({"Colour": "no answer", "state": "no answer"})
    has_colour, is_answered = later[:, 1] != "", tags["Colour"] != "no answer"
    assert (is_answered & ~has_colour).mean() > 0.05  # so that counting them matters
    is_right = tags["Colour"] == later[:, 1]
    of_colour, _, _ = validation.rules.thresholds
    assert 100 * is_right[is_answered & ~tags["unfamiliar"]].mean() == pytest.approx(of_colour[0].precision, abs=6)
    assert 100 * is_right[has_colour].mean() == pytest.approx(validation.expected.labels["Colour"].value, abs=6)
    assert is_right[tags["Colour_accepted"]].mean() >= 0.8
    pair_is_right = (tags["state"] == later[:, 1]) & (tags["object"] == later[:, 3])
    assert 100 * pair_is_right[has_colour].mean() == pytest.approx(validation.expected.all, abs=6)
