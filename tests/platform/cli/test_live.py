from czsl_platform.cli.output import err
from czsl_platform.cli.training import MOST_ROWS, LiveTable
from tests.platform.commands import run_spec, trial


def test_a_long_search_shows_the_running_and_the_best_trials_and_the_time_left():
    table = LiveTable("[red]shoes[/] :smile: (synthetic)", run_spec(), 40)
    for number in range(30):
        table.update(trial(number, "completed", 50.5 + number, params={"model.rank": 8}, planned=1))
    table.update(trial(30, "running", params={"model.rank": 16}))
    table.advance(30, 0.25)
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
