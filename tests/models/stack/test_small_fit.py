"""The folds of a fit share one temperature, so no fold's weights may be far larger than the others'."""

from collections import Counter

from czsl_models.core.settings import Settings
from czsl_models.data.config import TableConfig
from czsl_models.data.load import load_table
from czsl_models.tagging.shipping import cross_validate
from tests.catalogue import catalogue_rows, write_rows
from tests.small import CPU


def test_an_easy_attribute_that_only_two_products_have_is_learned(clip, tmp_path):
    rows = catalogue_rows(tmp_path, 100)
    finished = [name for name, _ in Counter(row[3] for row in rows).most_common(2)]
    rows = [[path, colour, finish if name in finished else "", name] for path, colour, finish, name in rows]
    table = write_rows(tmp_path / "labels.csv", rows)
    data = load_table(TableConfig(data=str(table), state_column="finish", object_column="product"))
    settings = Settings.parse({"model": {"name": "stack"}, "backbone": clip})
    assert cross_validate([settings], data, CPU).expected.labels["Finish"].value > 90
