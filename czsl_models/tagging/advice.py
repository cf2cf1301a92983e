"""What held-out pictures advise: what to photograph next, which labels to check, and the surest mistakes."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from czsl_models.data.findings import printable
from czsl_models.data.label_table import Column, LabelTable
from czsl_models.saved.probabilities import PairCounts
from czsl_models.saved.tagging_results import (
    LEAST_NEW_SHARE,
    Accuracies,
    Calibration,
    Mistake,
    Neighbour,
    Roles,
    Suggestion,
    Suspect,
)
from czsl_models.tagging.calibration import may_lack_by_chance, seems_impossible
from czsl_models.tagging.measuring import NO_NAMES, NameMatrices, Outcomes, answer_text
from czsl_models.tagging.training import count_labels, name_matrix

SUGGESTIONS = 5
MISTAKES = 12
MORE_PICTURES = 10  # that a suggestion asks for
LEAST_GAIN = 0.5  # errors in 1,000 pictures
LIKELY_SHARE = 2 / 3  # a lacking pair likely exists if both its names occur with so many of their other partners
FEWEST_TO_JUDGE = 4  # pictures of a name, for a model to know it better than a label does


def photograph_next(
    table: LabelTable, outcomes: Outcomes, expected: Accuracies, calibration: Calibration
) -> list[Suggestion]:
    """The pairs, or the names of a label in no pair, of which ten more pictures would remove the most errors."""
    roles = Roles.of(table.columns)
    suggestions: list[Suggestion] = []
    for column in range(len(table.columns)):
        if column in roles.attributes and roles.object is not None:
            suggestions += _with_errors(table, outcomes, (column, roles.object))
        elif column in roles.sets or not roles.attributes:
            suggestions += _with_errors(table, outcomes, (column,))
    suggestions += _lacking_pairs(table, expected, calibration)
    worthwhile = (suggestion for suggestion in suggestions if (suggestion.gain or 0) >= LEAST_GAIN)
    return sorted(worthwhile, key=lambda suggestion: -(suggestion.gain or 0))[:SUGGESTIONS]


def _removed_share(pictures: float) -> float:
    """The share of a pair's errors that more pictures remove, if errors fall with the square root of their number."""
    return 1 - math.sqrt((pictures + 1) / (pictures + 1 + MORE_PICTURES))


def _with_errors(table: LabelTable, outcomes: Outcomes, columns: tuple[int, ...]) -> Iterator[Suggestion]:
    """The labels in these columns whose held-out pictures got wrong answers."""
    labels = list(zip(*(table.columns[column].values for column in columns), strict=True))
    is_right = np.all([outcomes.columns[column].is_right for column in columns], axis=0)
    tested = Counter(labels[row] for row in outcomes.rows if None not in labels[row])
    errors = Counter(labels[row] for row in outcomes.rows[~is_right] if None not in labels[row])
    pictures = Counter(labels)
    all_tested = tested.total()
    for label, wrong in sorted(errors.items()):
        names = [table.columns[column].text(values) or NO_NAMES for column, values in zip(columns, label, strict=True)]
        # Half a picture is discounted, since a pair that came only once or twice probably came by chance.
        error_rate = wrong * (1 - 0.5 / pictures[label]) / all_tested
        yield Suggestion(
            state=names[0] if len(names) == 2 else "",
            object=names[-1],
            reason=f"{wrong:,} of its {tested[label]:,} held-out pictures got a wrong answer",
            column=table.columns[columns[0]].header,
            pictures=pictures[label],
            gain=1000 * error_rate * _removed_share(pictures[label]),
        )


def _lacking_pairs(table: LabelTable, expected: Accuracies, calibration: Calibration) -> Iterator[Suggestion]:
    """The pairs that have no picture, although they likely exist."""
    if expected.seen is None or expected.unseen is None or expected.new_share is None:
        return
    states, objects = (table.columns[column] for column in Roles.of(table.columns).overall)
    counts = count_labels(table).pairs[0]
    grid = torch.cartesian_prod(torch.arange(len(states.names)), torch.arange(len(objects.names)))
    shares = counts.prior_terms(grid).log_prior(torch.tensor(calibration.prior_weights), expected.new_share / 100).exp()
    is_seen = counts.pairs > 0
    of_state, of_object = is_seen.sum(1), is_seen.sum(0)
    state_is_general = of_state >= LIKELY_SHARE * (len(objects.names) - 1)
    object_is_general = of_object >= LIKELY_SHARE * (len(states.names) - 1)
    is_likely = state_is_general[:, None] & object_is_general & _may_exist(counts, expected.new_share)
    for state, obj in (~is_seen & is_likely).nonzero().tolist():
        state_name, object_name = states.names[state], objects.names[obj]
        yield Suggestion(
            state=state_name,
            object=object_name,
            reason=f"it has no picture, though {state_name} has {of_state[state]} other pairs "
            f"and {object_name} has {of_object[obj]}",
            column=states.header,
            pictures=0,
            gain=10 * shares.view_as(is_seen)[state, obj].item() * (expected.seen - expected.unseen),
        )


def _may_exist(counts: PairCounts, new_share: float) -> torch.Tensor:
    """[states, objects]: whether a lacking pair is possible.

    If the calibration had to lower its floor on the share of new pairs, only those that lack by chance are.
    """
    whole_floor = 100 * min(LEAST_NEW_SHARE, counts.lacking_share)
    expects_holes = new_share > whole_floor or math.isclose(new_share, whole_floor)
    return ~seems_impossible(counts) if expects_holes else may_lack_by_chance(counts)


def label_margins(table: LabelTable, outcomes: Outcomes) -> np.ndarray:
    """[pictures, columns]: how much likelier the model finds its own answer, or zero where it cannot judge a label."""
    margins = np.zeros((len(outcomes.rows), len(table.columns)))
    for number, (column, verdicts) in enumerate(zip(table.columns, outcomes.columns, strict=True)):
        names = outcomes.names[number]
        is_rare = name_matrix(column)[0].sum(0).numpy() < FEWEST_TO_JUDGE
        is_wrong = verdicts.is_labelled & ~verdicts.is_right & (verdicts.confidence > 0)
        can_be_judged = is_wrong & ~names.truth[:, is_rare].any(1) & ~outcomes.has_new_name
        margins[:, number] = can_be_judged * _margins(names, is_set=column.kind == "set")
    return margins


def suspects(table: LabelTable, outcomes: Outcomes) -> list[Suspect]:
    """The pictures with a label that the model finds less likely than its own answer, the most doubtful first."""

    def label_and_answer(picture: int, number: int | None) -> tuple[str, str]:
        if number is None:
            return "", ""
        column = table.columns[number]
        verdicts = outcomes.columns[number]
        names = outcomes.names[number]
        label = answer_text(column, names.truth[picture]) if verdicts.is_labelled[picture] else ""
        answer = answer_text(column, names.chosen[picture]) if verdicts.confidence[picture] else ""
        return label, answer

    margins = label_margins(table, outcomes)
    largest = margins.max(1)
    object_column = Roles.of(table.columns).object
    other_columns = [number for number in range(len(table.columns)) if number != object_column]
    doubtful = []
    for picture in _positive_from_highest(largest):
        state_column = other_columns[margins[picture, other_columns].argmax()] if other_columns else None
        state, suggested_state = label_and_answer(picture, state_column)
        obj, suggested_object = label_and_answer(picture, object_column)
        suspect = Suspect(
            path=_path(table, outcomes.rows[picture]),
            state=state,
            object=obj,
            suggested_state=suggested_state,
            suggested_object=suggested_object,
            margin=largest[picture],
            column=table.columns[margins[picture].argmax()].header,
        )
        doubtful.append(suspect)
    return doubtful


def _positive_from_highest(values: np.ndarray) -> np.ndarray:
    """The positions of the values above zero, the highest first."""
    return np.argsort(-values, kind="stable")[: np.count_nonzero(values > 0)]


def _margins(names: NameMatrices, is_set: bool) -> np.ndarray:
    """How far the log probability of each picture's answer is above that of its label."""
    logs = np.log(names.probabilities.astype(float).clip(1e-300))
    if is_set:  # a name can also be wrong by its absence
        logs -= np.log((1 - names.probabilities.astype(float)).clip(1e-7))
    margins: np.ndarray = (logs * names.chosen).sum(1) - (logs * names.truth).sum(1)
    return margins


def surest_mistakes(table: LabelTable, outcomes: Outcomes, nearest: np.ndarray) -> list[Mistake]:
    """Each picture's surest wrong answer, the surest first. `nearest` has the rows of its nearest training pictures."""
    of_columns = [verdicts.confidence * (verdicts.is_labelled & ~verdicts.is_right) for verdicts in outcomes.columns]
    confidences = np.stack(of_columns, 1)  # [pictures, columns], zero unless the answer is wrong
    highest = confidences.max(1)
    mistakes = []
    for picture in _positive_from_highest(highest)[:MISTAKES]:
        number = confidences[picture].argmax()
        column = table.columns[number]
        names = outcomes.names[number]
        mistake = Mistake(
            path=_path(table, outcomes.rows[picture]),
            column=column.header,
            label=answer_text(column, names.truth[picture]),
            answer=answer_text(column, names.chosen[picture]),
            probability=highest[picture],
            nearest=[_neighbour(table, column, row) for row in nearest[picture]],
        )
        mistakes.append(mistake)
    return mistakes


def _neighbour(table: LabelTable, column: Column, row: int) -> Neighbour:
    values = column.values[row]
    return Neighbour(path=_path(table, row), label="" if values is None else column.text(values) or NO_NAMES)


def _path(table: LabelTable, row: int) -> str:
    return printable(str(table.pictures.paths[row]))
