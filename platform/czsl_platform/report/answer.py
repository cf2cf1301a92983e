"""What `czsl fit` found, in plain words and small tables."""

from collections.abc import Sequence

from czsl_models.core.results import NO_TEST, Interval
from czsl_models.core.tagging_results import PRECISIONS, LabelResult, Rate, Suspect
from czsl_models.data.findings import printable
from czsl_models.io.origins import with_origins
from czsl_platform.report.tables import Cell, Table, as_text, interval_text
from czsl_platform.runs.records import Acceptance, Answer, Contender, Expected, Figure, Summary

NOT_ESTIMATED = (
    "The data has too few pictures or groups to hold some out, so the accuracy could not be estimated. No models were "
    "compared, the probabilities are not calibrated, and no answer can be accepted at a precision."
)
NAMES_SHOWN = 3


def promise(expected: Expected) -> str:
    """The one sentence to plan by."""
    if expected.all is None:
        return " ".join(by_kind_of_pair(expected)) or NOT_ESTIMATED
    first, *_, last = map(printable, expected.labels)
    rate = _with_interval(expected.all, expected.interval["all"])
    like = (
        "" if expected.with_pair == 100 else f", if they are like the {expected.with_pair:.1f}% that have both labels"
    )
    sentence = f"Expect `czsl predict` to get both {first} and {last} right for {rate} of the next pictures{like}."
    return sentence + _beside("the commonest pair", expected.commonest["all"], expected.beats_commonest)


def breakdown(expected: Expected) -> list[str]:
    """The sentences that follow the promise."""
    if expected.all is None:
        return []
    lines = [
        *(_label_line(header, rate) for header, rate in expected.labels.items() if rate),
        *by_kind_of_pair(expected),
        f"New pairs were {expected.new_pairs:.1f}% of the held-out pictures. "
        f"The model is set for {expected.new_share:.1f}%, which --new-share changes.",
        f"About {expected.new_names:.1f}% of pictures will have a name that the data lacks. They count as wrong.",
    ]
    if expected.shots and expected.things:
        lines.append(shots_found(expected.shots, expected.things))
    return lines


def by_kind_of_pair(expected: Expected) -> list[str]:
    lines = []
    if expected.seen is not None:
        rate = _with_interval(expected.seen, expected.interval["seen"])
        commonest = _beside("the commonest pair", expected.commonest["seen"])
        lines.append(f"For a pair that the data has, both will be right for {rate}.{commonest}")
    if expected.unseen is not None:
        rate = _with_interval(expected.unseen, expected.interval["unseen"])
        how = ", by holding whole pairs out" if expected.pairs_held_out else ""
        lines.append(f"For a pair that the data lacks, both will be right for {rate}{how}.")
    return lines


def shots_found(pictures: int, things: int) -> str:
    if not pictures:
        return "No shots of one thing were found, beyond any groups that the data gives."
    counted = "1 thing" if things == 1 else f"{things:,} things"
    return f"{pictures:,} pictures look like repeated shots of {counted}. Each thing's shots stay in one fold."


def accepted_table(accepted: Sequence[Acceptance]) -> Table:
    rows: list[list[Cell]] = [[answer_name(each), *each.coverage.values()] for each in accepted]
    caption = "The percentage of pictures whose answer `czsl predict --precision` will accept."
    return Table(caption, ("answer", *(f"at {percent}%" for percent in PRECISIONS)), rows)


def answer_name(accepted: Acceptance) -> str:
    return "the pair" if accepted.header is None else printable(accepted.header)


def standings(models: Sequence[Contender]) -> list[str]:
    def gap(each: Contender) -> str:
        behind = each.behind_best
        lead = as_text(Figure(behind.mean, None, behind.interval))
        return {"best": "the best", "level": f"level with the best, {lead} less"}.get(
            behind.verdict, f"behind by {lead}"
        )

    return [f"{each.model}: {each.accuracy:.1f}% of pairs right; {gap(each)}" for each in models]


def details(summary: Summary) -> dict[str, list[str]]:
    """Paragraphs under their headings; an empty one is left out."""
    assert summary.fit
    fit = summary.fit
    paragraphs = {
        "The model": [
            f"{summary.model}, on {fit.pictures:,} pictures. {NO_TEST}",
            *standings(fit.models),
            *(f"{name} is left out: {reason}" for name, reason in fit.left_out.items()),
        ],
        "Most errors": _most_errors(fit),
        "Photograph next, about ten of each": [
            f"{each.state} {each.object}{f' ({each.column})' * (len(fit.labels) > 2)}: {each.reason}"
            + (f"; about {each.gain:.1f} fewer errors in 1,000 pictures" if each.gain else "")
            for each in fit.photograph_next
        ],
    }
    return {heading: list(map(printable, lines)) for heading, lines in paragraphs.items() if lines}


def suspect_line(suspect: Suspect) -> str:
    given, suggested = f"{suspect.state} {suspect.object}", f"{suspect.suggested_state} {suspect.suggested_object}"
    return printable(f"{with_origins(suspect.path)}: {given.strip()} may be {suggested}")


def label_tables(labels: Sequence[LabelResult]) -> dict[str, Table]:
    """For each column, its names and its commonest confusions."""
    tables = {}
    for number, label in enumerate(labels, 1):
        header = printable(label.header)
        rows: list[list[Cell]] = [[each.name, each.pictures, each.accuracy, each.precision] for each in label.names]
        caption = f"Each {header} on held-out pictures, those with the most errors first. Percent."
        tables[f"label-{number}"] = Table(caption, (header, "pictures", "of them right", "of its answers right"), rows)
        rows = [[each.label, each.answer, each.pictures] for each in label.confusions]
        caption = f"The commonest confusions in {header}."
        tables[f"label-{number}-confusions"] = Table(caption, ("label", "answer", "pictures"), rows, labels=2)
    return tables


def _label_line(header: str, rate: Rate) -> str:
    sentence = f"It will get {printable(header)} right for {_with_interval(rate.value, rate.interval)}."
    return sentence + _beside(f"“{printable(rate.commonest_answer or '')}”", rate.commonest, rate.beats_commonest)


def _beside(answer: str, accuracy: float | None, is_beaten: bool | None = None) -> str:
    """The sentence that follows a figure, to set it against the commonest answer's."""
    if accuracy is None:
        return ""
    verdict = ", and the model is not clearly better than that" if is_beaten is False else ""
    return f" Always answering {answer} gets {accuracy:.1f}%{verdict}."


def _with_interval(percent: float, interval: Interval | None) -> str:
    return f"{percent:.1f}% ({f'95% interval {interval_text(interval)}' if interval else 'no interval'})"


def _most_errors(fit: Answer) -> list[str]:
    weakest = {"state": fit.weakest_states, "object": fit.weakest_objects}
    columns = {each.header: each.names for each in fit.labels} or weakest
    listed = {
        header: ", ".join(
            f"{each.name} (right for {each.accuracy:.0f}% of its {each.pictures:,})"
            for each in names[:NAMES_SHOWN]
            if each.accuracy < 100
        )
        for header, names in columns.items()
    }
    return [f"{header}: {names}" for header, names in listed.items() if names]
