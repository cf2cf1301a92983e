"""Results in words, for the terminal and the report alike."""

from collections.abc import Sequence

from czsl_models.core.results import Counts, SelectionMetric
from czsl_platform.report.tables import as_text, interval_text
from czsl_platform.runs.records import Figure, Figures, Row, Standing, Summary

VERDICTS = {"best": "best", "level": "level", "behind": "behind", "ahead": "ahead", "unknown": "cannot tell"}
NEEDED = "that needs at least two seen pairs and two unseen ones"


def what_ran(summary: Summary) -> str:
    """For a caption: what a sweep or a study ran on what, with any caution about the backbone."""
    backbones = [summary.backbone] if summary.backbone else summary.backbones
    named = (backbone.name + (f" ({backbone.note})" if backbone.note else "") for backbone in backbones)
    title = "Models" if summary.kind == "compare" else summary.study
    return f"{title} on {summary.data.name} with {' and '.join(named)}"


def repeats(summary: Summary) -> str:
    folds = counted(len(summary.folds), "fold") if summary.folds else "on one split"
    return f"{counted(len(summary.seeds), 'seed')}, {folds}."


def scored_on(summary: Summary) -> str:
    """How many pictures and unseen pairs the figures rest on; nothing for a run that did not record it."""
    if not any(row.trials for row in summary.rows):
        return ""
    row = best_row(summary)
    val, test = row.val["closed"], row.test["closed"]
    if not test.pictures:
        return ""
    folds = len(summary.folds)
    start = f"Summed over {folds} folds, validation" if folds else "Validation"
    text = f"{start} has {counts(val)}; test has {counts(test)}."
    lacking = [name for name, split in (("validation", val), ("test", test)) if not split.interval.get("auc_exact")]
    if lacking:
        where = " in each fold" if folds else ""
        text += f" There is no interval on {' or '.join(lacking)}: {NEEDED}{where}."
    return text


def counts(of: Counts) -> str:
    return f"{counted(of.pictures or 0, 'picture')} and {counted(of.unseen_pairs or 0, 'unseen pair')}"


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural}"


def best_row(summary: Summary) -> Row:
    metric = SelectionMetric.parse(summary.metric)
    rows = [row for row in summary.rows if row.trials]
    named = [row for row in rows if row.behind_best and row.behind_best.verdict == "best"]
    return max(named or rows, key=lambda row: row.val[metric.world].metrics[metric.key].mean)


def headline(summary: Summary) -> str:
    """The accuracy that `czsl predict` has with no flags."""
    row = best_row(summary)
    if summary.best:
        return _accuracy(row.predict, row.test["closed"], f"in the {summary.best.default_world} world")
    if not row.predict:
        area = row.test["closed"].metrics["auc_exact"].mean
        return f"The best row on validation, “{row.label}”, has a mean closed-world test AUC of {area:.1f}."
    how = f"with “{row.label}”"
    if len(summary.rows) > 1:
        how += ", the best on validation"
    if summary.selected:
        row = summary.selected
        how = "with the model that each fold's validation chose"
    return _accuracy(row.predict, row.test["closed"], how, bool(summary.folds))


def findings(summary: Summary) -> list[str]:
    """How the best model stands against the others."""
    if not (summary.best and summary.untrained):
        return verdict([*summary.rows, *summary.baselines])
    before = Row.of("the untrained model", summary.untrained)
    won, untrained = (row.test["closed"].metrics["auc_exact"] for row in (summary.rows[0], before))
    takes_no_steps = not before.behind_best and untrained.mean == won.mean  # as with gda and stack
    against = "" if takes_no_steps else f", against {untrained.mean:.1f} untrained"
    on_test = f"The winner has a closed-world test AUC of {as_text(won)}{against}."
    standings = {row.label: row.behind_best for row in (before, *summary.baselines) if row.behind_best}
    beaten = [label for label, standing in standings.items() if standing.verdict == "behind"]
    lead = [f"On validation, the winner is ahead of {listed(beaten)}."] if beaten else []
    unbeaten = [_against_winner(label, standing) for label, standing in standings.items() if label not in beaten]
    return [on_test, *lead, *unbeaten]


def verdict(rows: Sequence[Row]) -> list[str]:
    labels = {
        kind: [f"“{row.label}”" for row in rows if row.behind_best and row.behind_best.verdict == kind]
        for kind in VERDICTS
    }
    phrases = {
        "behind": "ahead of",
        "level": "level with",
        "ahead": "behind",
        "unknown": "not to be told, for lack of an interval, from",
    }
    parts = [f"{phrase} {listed(labels[kind])}" for kind, phrase in phrases.items() if labels[kind]]
    return [f"On validation, {labels['best'][0]} leads the table. It is {'; '.join(parts)}."] if parts else []


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _against_winner(label: str, standing: Standing) -> str:
    """For a model that the winner is not clearly ahead of."""
    if standing.mean < 0:
        leader = label
        mirrored = standing.interval and (-standing.interval[1], -standing.interval[0])
        lead = Figure(-standing.mean, None, mirrored)
    else:
        leader = "the winner"
        lead = Figure(standing.mean, None, standing.interval)
    if standing.verdict == "ahead":
        return f"On validation, {label} is ahead of the winner, by {as_text(lead)}."
    if standing.verdict == "level":
        return f"On validation, {label} is level with the winner: {leader} leads by {as_text(lead)}."
    return f"On validation, there are too few pairs to tell {label} from the winner: {leader} leads by {as_text(lead)}."


def _accuracy(predicted: Figures | None, test: Counts, how: str, is_folded: bool = False) -> str:
    assert predicted
    overall, seen, unseen = (predicted.metrics[key] for key in ("accuracy", "seen", "unseen"))
    interval = (
        f"95% interval {interval_text(overall.interval)}" if overall.interval else "too few pairs for an interval"
    )
    summed = ", summed over the folds" if is_folded else ""
    size = f" Test has {counts(test)}{summed}." if test.pictures else ""
    return (
        f"Test accuracy of `czsl predict`: {overall.mean:.1f}% ({interval}), {how}; "
        f"{as_text(seen._replace(sd=None))} on seen pairs and {as_text(unseen._replace(sd=None))} on unseen.{size}"
    )
