import pytest
from ray.exceptions import OutOfMemoryError

from czsl_models.errors import RunError
from czsl_platform.finals import evaluation_failed, finalists
from czsl_platform.runs.trial import Trial


def trial(number, status, *areas, error=None):
    return Trial(number, {}, 3, status, [{"val": {"auc_exact": area}} for area in areas], error=error)


def test_finalists_are_ranked_by_their_best_epoch_and_a_failed_trial_is_not_one():
    trials = [
        trial(0, "completed", 50, 60, 55),
        trial(1, "diverged", 99),
        trial(2, "stopped", 70, 20),
        trial(3, "stopped", 60),
    ]
    assert [each.id for each in finalists(trials, 2)] == [2, 0]


def test_with_no_usable_trial_the_first_cause_is_given():
    with pytest.raises(RunError, match=r"trial 0, failed: out of memory$"):
        finalists([trial(0, "failed", error="out of memory"), trial(1, "diverged", error="NaN")], 2)


def test_an_evaluation_that_runs_out_of_memory_names_the_settings():
    assert "a lower --top" in str(evaluation_failed(OutOfMemoryError("the node is running low on memory")))
