import pytest

from czsl_models.core.results import DEFAULT_METRIC, SelectionMetric
from czsl_models.errors import InputError


def test_a_metric_is_of_the_closed_world_unless_it_names_another():
    assert SelectionMetric.parse("auc_exact") == SelectionMetric.parse(str(DEFAULT_METRIC)) == DEFAULT_METRIC
    assert SelectionMetric.parse("feasible/hm") == SelectionMetric("feasible", "hm")


@pytest.mark.parametrize(("text", "message"), [("opn/auc", "Did you mean open"), ("bias", "no metric 'bias'")])
def test_a_wrong_metric_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        SelectionMetric.parse(text)
