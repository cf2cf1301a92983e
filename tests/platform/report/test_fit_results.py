"""The words and tables of a fit, for each kind of column. `test_fit_page.py` looks at a real one."""

import pytest

from czsl_models.saved.tagging_results import Accuracies, Rate, Threshold
from czsl_platform.report.fit_results import NOT_ESTIMATED, accepted_table, breakdown, promise
from czsl_platform.runs.records import Acceptance

RATE = Rate(value=80, interval=(70, 90), pictures=50, commonest=40, commonest_answer="red", beats_commonest=True)
EIGHTY = "80.0% (95% interval 70.0\N{EN DASH}90.0)"


def accuracies(*headers, **changes):
    values = {
        "overall": headers,
        "all": 80,
        "interval": {"all": (70, 90), "seen": None, "unseen": None},
        "commonest": {"all": 40, "seen": None},
        "labels": dict.fromkeys(headers, RATE),
        "with_pair": 100,
        "new_names": 0,
    }
    return Accuracies(**values | changes)


@pytest.mark.parametrize(
    ("expected", "asked", "commonest"),
    [
        (accuracies("a"), "a", "“red”"),
        (accuracies("a", "b"), "both a and b", "the commonest combination"),
        (accuracies("a", "b", new_pairs=0), "both a and b", "the commonest pair"),
        (accuracies("a", "b", "c"), "all of a, b and c", "the commonest combination"),
    ],
)
def test_the_promise_names_what_must_be_right(expected, asked, commonest):
    assert promise(expected) == (
        f"Expect `czsl predict` to get {asked} right for {EIGHTY} of the next pictures. "
        f"Always answering {commonest} gets 40.0%."
    )


def test_only_a_model_with_pairs_speaks_of_pairs():
    assert breakdown(accuracies("a", "b")) == []
    seen, share = breakdown(accuracies("a", "b", seen=85, new_pairs=0, new_share=10))
    assert seen == "For a pair that the data has, both will be right for 85.0% (no interval)."
    assert share.startswith("New pairs were 0.0% of the held-out pictures. The model is set for 10.0%")


def test_a_promise_says_which_pictures_it_is_of_and_what_could_not_be_estimated():
    assert "if they are like the 60.0% that have a label." in promise(accuracies("a", with_pair=60))
    assert promise(accuracies("a", "b", all=None)).count(EIGHTY) == 2
    assert promise(Accuracies()) == NOT_ESTIMATED
    assert "Labels for 7 more pictures, drawn at random" in promise(Accuracies(labels_needed=7))


@pytest.mark.parametrize(("headers", "answers"), [(["a"], ["a"]), (["a", "b"], ["a", "b", "a + b"])])
def test_each_answer_has_one_row_and_one_warning_if_the_commonest_is_as_good(headers, answers):
    labels = dict.fromkeys(headers, RATE.model_copy(update={"beats_commonest": False}))
    expected = accuracies(*headers, labels=labels, beats_commonest=False)
    threshold = Threshold(probability=0.5, bound=85, precision=90, coverage=60)
    coverage = {"80": 60, "90": 0, "95": 0, "99": 0}
    accepted = [Acceptance(header=header, coverage=coverage, thresholds=[threshold]) for header in (*headers, None)]
    table = accepted_table(expected, accepted)
    figures = ["80.0 (70.0\N{EN DASH}90.0)", "40.0", "60.0", "0.0", "0.0", "0.0"]
    assert table.texts == [[answer, *figures] for answer in answers]
    assert " ".join([promise(expected), *table.notes]).count("not clearly better") == len(answers)
