"""What `czsl fit` found, in plain words and small tables, for the terminal and the report alike."""

from collections.abc import Sequence

from czsl_models.core.results import NO_TEST, Interval
from czsl_models.data.findings import printable
from czsl_models.saved.tagging_results import (
    PRECISIONS,
    Accuracies,
    LabelResult,
    Rate,
    ScaleErrors,
    Suggestion,
    threshold_for,
)
from czsl_platform.report.sentences import counted, listed
from czsl_platform.report.tables import Cell, ReportTable, as_text, interval_text
from czsl_platform.runs.records import Acceptance, Contender, Figure, FitResults, FitSummary

NOT_ESTIMATED = (
    "The data has too few pictures or groups to hold some out, so the accuracy could not be estimated. No models were "
    "compared, the probabilities are not calibrated, and no answer can be accepted at a precision."
)
NOT_RANKED = (
    "Each promise is for pictures like those of its own fit, so the fits are not ranked. "
    "`czsl compare OLD/best NEW/best --data later.csv` tests two models on the same pictures."
)
NAMES_SHOWN = 3


def promise(expected: Accuracies) -> str:
    """The sentence to plan by, and what always giving the commonest answer would get."""
    if expected.all is None:
        of_labels = [_label_sentence(header, rate) for header, rate in expected.labels.items() if rate]
        return " ".join([*of_labels, *_pair_sentences(expected)]) or _not_estimated(expected.labels_needed)
    headers = listed([printable(header) for header in expected.overall])
    if len(expected.overall) == 1:
        asked = headers
        labels = "a label"
        commonest = _commonest_name(expected.labels.get(expected.overall[0]))
    elif len(expected.overall) == 2:
        asked = f"both {headers}"
        labels = "both labels"
        commonest = "the commonest pair" if _has_pairs(expected) else "the commonest combination"
    else:
        asked = f"all of {headers}"
        labels = "all these labels"
        commonest = "the commonest combination"
    accuracy = _with_interval(expected.all, expected.interval["all"])
    sentence = f"Expect `czsl predict` to get {asked} right for {accuracy} of the next pictures"
    if expected.with_pair is not None and expected.with_pair < 100:
        sentence += f", if they are like the {expected.with_pair:.1f}% that have {labels}"
    return f"{sentence}.{_against_commonest(commonest, expected.commonest['all'], expected.beats_commonest)}"


def breakdown(expected: Accuracies) -> list[str]:
    """The sentences that follow the promise: how it divides among pairs, and what else it allows for."""
    if expected.all is None:
        return []
    lines = _pair_sentences(expected)
    if expected.new_pairs is not None and expected.new_share is not None:
        lines.append(
            f"New pairs were {expected.new_pairs:.1f}% of the held-out pictures. "
            f"The model is set for {expected.new_share:.1f}%, which --new-share changes."
        )
    if expected.new_names:
        lines.append(
            f"About {expected.new_names:.1f}% of pictures will have a name that the data lacks. They count as wrong."
        )
    if expected.chosen:
        lines.append(
            f"The figures leave out the {counted(expected.chosen, 'picture')} that a model chose, which are harder "
            "than the rest. Training has them."
        )
    if expected.shots and expected.things:
        lines.append(shots_found(expected.shots, expected.things))
    return lines


def growth(fit: FitResults) -> list[str]:
    """A line for each number of labels, and what the last step gained. Empty if there is only the promise."""
    if len(fit.growth) < 2:
        return []
    lines = [f"{point.labels:,} labels: {_with_interval(point.accuracy, point.interval)}" for point in fit.growth]
    half, whole = fit.growth[-2:]
    gain = whole.accuracy - half.accuracy
    if whole.interval[0] > half.interval[1]:
        return [*lines, f"The last {whole.labels - half.labels:,} gained {gain:.1f} points, so more should help."]
    return [*lines, f"The last {whole.labels - half.labels:,} changed it by {gain:+.1f} points, within the intervals."]


def trained_on(summary: FitSummary) -> str:
    pictures = summary.fit.pictures
    return f"trained on all {counted(pictures, 'picture')}" if pictures else "from the names alone"


def shots_found(pictures: int, things: int) -> str:
    if not pictures:
        return "No shots of one thing were found, beyond any groups that the data gives."
    shots = f"repeated shots of {counted(things, 'thing')}"
    return f"{pictures:,} pictures look like {shots}. Each thing's shots stay in one fold."


def standings(contenders: Sequence[Contender]) -> list[str]:
    """A line for each model: what it would promise, and how it stands against the best."""
    lines = []
    for contender in contenders:
        behind = contender.behind_best
        gap = as_text(Figure(behind.mean, None, behind.interval))
        verdicts = {"best": "the best", "level": f"level with the best, {gap} less"}
        verdict = verdicts.get(behind.verdict, f"behind by {gap}")
        lines.append(f"{contender.model}: {contender.accuracy:.1f}% right; {verdict}")
    return lines


def model_lines(summary: FitSummary) -> list[str]:
    """Which model was saved, and how the others did."""
    fit = summary.fit
    if not fit.pictures:
        return [f"{summary.model}, {trained_on(summary)}."]
    lines = [f"{summary.model}, on {counted(fit.pictures, 'picture')}. {NO_TEST}"]
    if len(fit.models) > 1:
        lines += standings(fit.models)
    return [*lines, *left_out_lines(fit)]


def left_out_lines(fit: FitResults) -> list[str]:
    return [printable(f"{model} is left out: {reason}") for model, reason in fit.left_out.items()]


def most_errors(fit: FitResults) -> list[str]:
    """A line for each label, with the names that got the most wrong answers."""
    weakest = {"state": fit.weakest_states, "object": fit.weakest_objects}
    columns = {label.header: label.names for label in fit.labels} or weakest
    lines = []
    for header, results in columns.items():
        names = [
            f"{result.name} (right for {result.accuracy:.0f}% of its {result.pictures:,})"
            for result in results[:NAMES_SHOWN]
            if result.accuracy < 100
        ]
        if names:
            lines.append(printable(f"{header}: {', '.join(names)}"))
    return lines


def photograph_next(fit: FitResults) -> list[str]:
    """A line for each pair or name of which more pictures would help, the most useful first."""
    return [printable(_suggestion_line(suggestion, len(fit.labels))) for suggestion in fit.photograph_next]


def label_notes(labels: Sequence[LabelResult]) -> list[str]:
    """What there is to add to the accuracy of a set or a scale."""
    notes = []
    for label in labels:
        header = printable(label.header)
        if label.kind == "set":
            notes.append(f"{header} is a set: an answer is right only if it has all of a picture's names and no other.")
        if label.scale:
            notes.append(f"{header} is a scale: {_scale_errors(label.scale)}")
    return notes


def answer_name(expected: Accuracies, header: str | None) -> str:
    """The name of one label's answer or, for None, of the overall answer."""
    return printable(" + ".join(expected.overall) if header is None else header)


def distinct_answers(expected: Accuracies, accepted: Sequence[Acceptance]) -> list[Acceptance]:
    """The answers to show. The overall one is left out if it is the same as one label's."""
    return [answer for answer in accepted if answer.header is not None or len(expected.overall) > 1]


def accepted_table(expected: Accuracies, accepted: Sequence[Acceptance]) -> ReportTable:
    """For each answer, its accuracy and how many can be accepted at each precision."""
    rows: list[list[Cell]] = []
    notes = []
    for answer in distinct_answers(expected, accepted):
        name = answer_name(expected, answer.header)
        if answer.header is None:
            accuracy = _overall_figure(expected)
            commonest = expected.commonest["all"]
        else:
            rate = expected.labels.get(answer.header)
            accuracy = _figure(rate)
            commonest = rate.commonest if rate else None
            if rate and rate.beats_commonest is False and expected.overall != [answer.header]:
                notes.append(
                    f"For {name}, the model is not clearly better than always answering {_commonest_name(rate)}."
                )
        rows.append([name, accuracy, commonest, *answer.coverage.values()])
    caption = (
        "Percent of the next pictures: how many will be right (with a 95% interval), how many the commonest answer "
        "gets, and how many `czsl predict --precision` will accept."
    )
    header = ("answer", "right", "commonest answer", *(f"accepted at {percent}%" for percent in PRECISIONS))
    return ReportTable(caption, header, rows, notes=notes)


def fit_tables(summary: FitSummary) -> dict[str, ReportTable]:
    """Every table of a fit's report, by the name of its exported files."""
    expected, fit = summary.expected, summary.fit
    tables = {}
    if fit.accepted:
        tables["accepted"] = accepted_table(expected, fit.accepted)
    thresholds = _thresholds_table(expected, fit.accepted)
    if thresholds.rows:
        tables["thresholds"] = thresholds
    for number, label in enumerate(fit.labels, 1):
        tables[f"label-{number}"] = _names_table(label)
        tables[f"label-{number}-confusions"] = _confusions_table(label)
    return tables


def promises_table(summaries: Sequence[tuple[str, FitSummary]]) -> ReportTable:
    """What each of several fits promises. Each summary comes with the name of its run."""
    rows: list[list[Cell]] = []
    for name, summary in summaries:
        expected = summary.expected
        figures = [(answer_name(expected, header), _figure(rate)) for header, rate in expected.labels.items()]
        if len(expected.overall) != 1:
            figures.append((answer_name(expected, None), _overall_figure(expected)))
        rows += [[name, summary.model, answer, summary.fit.pictures, figure] for answer, figure in figures]
    caption = "What each fit promises. Percent, with 95% intervals."
    return ReportTable(caption, ("run", "model", "answer", "pictures", "right"), rows, labels=3)


def _thresholds_table(expected: Accuracies, accepted: Sequence[Acceptance]) -> ReportTable:
    rows: list[list[Cell]] = []
    for answer in distinct_answers(expected, accepted):
        name = answer_name(expected, answer.header)
        for percent in PRECISIONS:
            threshold = threshold_for(answer.thresholds, percent)
            if threshold:
                rows.append([name, percent, 100 * threshold.probability, threshold.coverage, threshold.precision])
    caption = "The threshold for each precision that can be reached, and what it did on held-out pictures. Percent."
    return ReportTable(caption, ("answer", "precision", "least probability", "accepted", "of those right"), rows)


def _names_table(label: LabelResult) -> ReportTable:
    header = printable(label.header)
    rows: list[list[Cell]] = [
        [printable(result.name), result.pictures, result.accuracy, result.precision] for result in label.names
    ]
    caption = (
        f"The names in {header}, those with the most errors first. Recall is the percentage of a name's held-out "
        "pictures that got it, and precision that of its answers that were right."
    )
    return ReportTable(caption, (header, "pictures", "recall", "precision"), rows)


def _confusions_table(label: LabelResult) -> ReportTable:
    rows: list[list[Cell]] = [
        [printable(confusion.label), printable(confusion.answer), confusion.pictures] for confusion in label.confusions
    ]
    caption = f"The commonest confusions in {printable(label.header)}."
    return ReportTable(caption, ("label", "answer", "pictures"), rows, labels=2)


def _not_estimated(labels_needed: int | None) -> str:
    if not labels_needed:
        return NOT_ESTIMATED
    return (
        "There are too few labels, so the accuracy could not be estimated. The probabilities are not calibrated, and "
        f"no answer can be accepted at a precision. Labels for {counted(labels_needed, 'more picture')}, drawn at "
        "random, would give a first estimate."
    )


def _has_pairs(expected: Accuracies) -> bool:
    return any(figure is not None for figure in (expected.new_pairs, expected.seen, expected.unseen))


def _pair_sentences(expected: Accuracies) -> list[str]:
    pair = "a pair"
    if len(expected.labels) > 2:
        pair += f" of {printable(listed(expected.overall))}"
    lines = []
    if expected.seen is not None:
        accuracy = _with_interval(expected.seen, expected.interval["seen"])
        lines.append(f"For {pair} that the data has, both will be right for {accuracy}.")
    if expected.unseen is not None:
        accuracy = _with_interval(expected.unseen, expected.interval["unseen"])
        how = ", by holding whole pairs out" if expected.pairs_held_out else ""
        lines.append(f"For {pair} that the data lacks, both will be right for {accuracy}{how}.")
    return lines


def _label_sentence(header: str, rate: Rate) -> str:
    accuracy = _with_interval(rate.value, rate.interval)
    sentence = f"Expect `czsl predict` to get {printable(header)} right for {accuracy} of the next pictures."
    return sentence + _against_commonest(_commonest_name(rate), rate.commonest, rate.beats_commonest)


def _suggestion_line(suggestion: Suggestion, labels: int) -> str:
    """`labels` is the model's number of columns. The suggestion's is named if there could be doubt about it."""
    names = [name for name in (suggestion.state, suggestion.object) if name]
    column = f" ({suggestion.column})" if labels > len(names) else ""
    gain = f"; about {suggestion.gain:.1f} fewer errors in 1,000 pictures" if suggestion.gain else ""
    return f"{' · '.join(names)}{column}: {suggestion.reason}{gain}"


def _scale_errors(scale: ScaleErrors) -> str:
    return (
        f"{scale.too_low:.1f}% of answers were too low and {scale.too_high:.1f}% too high. "
        f"{scale.within_one_step:.1f}% were within one step, and the mean error was {scale.mean_steps:.2f} steps."
    )


def _commonest_name(rate: Rate | None) -> str:
    return f"“{printable(rate.commonest_answer)}”" if rate and rate.commonest_answer else "the commonest name"


def _against_commonest(answer: str, accuracy: float | None, is_beaten: bool | None) -> str:
    """The sentence that follows a figure, to set it against the commonest answer's."""
    if accuracy is None:
        return ""
    verdict = ", and the model is not clearly better than that" if is_beaten is False else ""
    return f" Always answering {answer} gets {accuracy:.1f}%{verdict}."


def _figure(rate: Rate | None) -> Figure | None:
    return Figure(rate.value, None, rate.interval) if rate else None


def _overall_figure(expected: Accuracies) -> Figure | None:
    return None if expected.all is None else Figure(expected.all, None, expected.interval["all"])


def _with_interval(percent: float, interval: Interval | None) -> str:
    bounds = f"95% interval {interval_text(interval)}" if interval else "no interval"
    return f"{percent:.1f}% ({bounds})"
