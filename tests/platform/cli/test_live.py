from czsl_platform.cli.live import MOST_ROWS, LiveTable
from czsl_platform.cli.output import err
from czsl_platform.runs.trial import Trial


def test_a_long_search_shows_the_running_and_the_best_trials_and_the_time_left():
    table = LiveTable("[red]shoes[/] :smile: (synthetic)", planned=40, budget=None)
    for number in range(30):
        table.show(Trial(number, {"model.rank": 8}, 1, "completed", [{"val": {"auc_exact": 50.5 + number}}]))
    table.show(Trial(30, {"model.rank": 16}, 3, progress=0.25))
    with err.capture() as capture:
        err.print(table.render())
    text = " ".join(capture.get().split())
    assert "[red]shoes[/] :smile: (synthetic)" in text
    assert "30 running 0/3 25% rank=16" in text
    assert text.count("completed") == MOST_ROWS - 1
    assert "79.5" in text
    assert "50.5" not in text
    assert "30 of 40 trials ended" in text
    assert "left" in text
