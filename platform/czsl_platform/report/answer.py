"""What `czsl fit` found, in plain words."""

from czsl_models.core.results import NO_TEST, Interval
from czsl_models.data.findings import printable
from czsl_models.io.origins import with_origins
from czsl_platform.report.private_paths import picture_name
from czsl_platform.report.tables import interval_text
from czsl_platform.runs.records import Summary, Weakness

NOT_ESTIMATED = (
    "The data is too small to hold pairs out, so its accuracy could not be estimated, on combinations that the data "
    "has or on others. No models were compared, and its probabilities are not calibrated."
)


def expectation(summary: Summary) -> str:
    expected = summary.expected
    if not expected or expected.seen is None or expected.unseen is None:
        return f"The model is {summary.model}. {NOT_ESTIMATED}"
    seen, unseen = (_with_interval(getattr(expected, key), expected.interval[key]) for key in ("seen", "unseen"))
    start = f"Expect `czsl predict` to be right for {seen} of new pictures of combinations that the data has"
    if summary.fit and not summary.fit.lacking_pairs:
        return f"{start}. It has every one; on those held out of training, the folds were right for {unseen}."
    return f"{start}, and for {unseen} of those that it lacks."


def details(summary: Summary, short_paths: bool = False) -> dict[str, list[str]]:
    """Paragraphs under their headings; an empty one is left out. A short path is a folder and a file's name."""
    assert summary.fit
    fit, verdicts = summary.fit, {row.label: row.behind_best.verdict for row in summary.rows if row.behind_best}
    why = {"best": ", the best on validation", "level": ", the cheapest that is level with the best on validation"}
    folds = " The estimates are from models that had fewer pictures." * bool(summary.folds)
    paragraphs = {
        "The model": [
            f"{summary.model}{why.get(verdicts.get(summary.model, ''), '')}, on {fit.pictures:,} pictures.",
            NO_TEST + folds,
            *(f"{name} is left out: {reason}" for name, reason in fit.left_out.items()),
        ],
        "Weakest": [*_weakest("States", fit.weakest_states), *_weakest("Objects", fit.weakest_objects)],
        "Photograph next": [f"{each.state} {each.object}: {each.reason}" for each in fit.photograph_next],
        "Labels to check (`czsl data audit` lists more)": [
            f"{picture_name(each.path) if short_paths else with_origins(each.path)}: "
            f"{each.state} {each.object} may be {each.suggested_state} {each.suggested_object}"
            for each in fit.suspects
        ],
    }
    return {heading: list(map(printable, lines)) for heading, lines in paragraphs.items() if lines}


def _with_interval(percent: float, interval: Interval | None) -> str:
    return (
        f"{percent:.1f}% ({f'95% interval {interval_text(interval)}' if interval else 'too few pairs for an interval'})"
    )


def _weakest(role: str, names: list[Weakness]) -> list[str]:
    listed = ", ".join(f"{each.name} ({each.accuracy:.0f}% right)" for each in names)
    return [f"{role}: {listed}"] if names else []
