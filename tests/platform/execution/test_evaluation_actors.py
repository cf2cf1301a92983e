"""A study on Ray, whose evaluation first fails."""

import logging

import pytest

import czsl
from czsl_platform.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def test_a_failed_evaluation_costs_no_model_and_two_actors_then_finish_the_study(
    address, scripted, scripted_keywords, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "czsl_platform")
    (tmp_path / "broken").touch()
    with pytest.raises(czsl.RunError, match=r"(?s)the trained models are kept.*no such disk"):
        czsl.ablate(scripted, **scripted_keywords(tmp_path, seeds=3, address=address))
    assert "To carry on" in caplog.text
    trials = RunFolder(tmp_path / "run").read_trials()
    assert [(trial.status, len(trial.history)) for trial in trials] == [("completed", 3)] * 3

    (tmp_path / "broken").unlink()
    on_ray = czsl.resume(tmp_path / "run", model=scripted, address=address)
    assert "3 of 3 trials are already trained" in caplog.text
    assert len(list(tmp_path.glob("evaluated-by-*"))) == 2
    here = czsl.ablate(scripted, **scripted_keywords(tmp_path, seeds=3, in_process=True, out=tmp_path / "here"))
    ours, theirs = ([row | {"peak_gb": None} for row in run.summary["rows"]] for run in (on_ray, here))
    assert ours == theirs
