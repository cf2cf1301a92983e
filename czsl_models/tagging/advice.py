"""Where a model goes wrong on held-out pictures, what to photograph next, and which labels to check."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch

from czsl_models.core.labels import Labels
from czsl_models.core.tagger import Counts
from czsl_models.core.tagging_results import (
    LEAST_NEW_SHARE,
    Calibration,
    Confusion,
    Forecast,
    NameResult,
    Suggestion,
    Suspect,
)
from czsl_models.data.dataset import Dataset
from czsl_models.data.findings import printable
from czsl_models.tagging.calibration import may_lack_by_chance, seems_impossible
from czsl_models.tagging.folds import of_attribute
from czsl_models.tagging.outcomes import Outcomes

CONFUSIONS, SUGGESTIONS, SUSPECTS = 10, 5, 8
MORE_PICTURES = 10  # that a suggestion asks for
LEAST_GAIN = 0.5  # errors in 1,000 pictures
LIKELY_SHARE = 2 / 3  # a lacking pair likely exists if both its names occur with so many of their other partners
FEWEST_TO_JUDGE = 4  # pictures of a name, for a model to know it better than a label does


def by_name(data: Dataset, outcomes: Outcomes, column: int) -> tuple[list[NameResult], list[Confusion]]:
    """Each name's results, those with the most errors first, and the commonest confusions."""
    names, tags = data.names[column], data.splits["train"].all_tags()
    labels, answers, hits = Counter[int](), Counter[int](), Counter[int]()
    confusions: Counter[tuple[int, int]] = Counter()
    for at in np.flatnonzero(outcomes.is_labelled[:, column]):
        answer, is_right = int(outcomes.answers[at, column]), bool(outcomes.is_right[at, column])
        label = answer if is_right else tags[outcomes.rows[at]][column][0]
        labels[label] += 1
        hits[label] += is_right
        if outcomes.probabilities[at, column]:  # otherwise there is no answer
            answers[answer] += 1
            confusions[label, answer] += not is_right
    results = [
        NameResult(
            name=names[name],
            pictures=labels[name],
            accuracy=100 * hits[name] / labels[name],
            precision=100 * hits[name] / answers[name] if answers[name] else None,
        )
        for name in sorted(labels, key=lambda name: (hits[name] - labels[name], -labels[name], name))
    ]
    commonest = (+confusions).most_common(CONFUSIONS)
    return results, [Confusion(label=names[one], answer=names[other], pictures=n) for (one, other), n in commonest]


def photograph_next(
    data: Dataset, outcomes: Outcomes, forecast: Forecast, calibration: Calibration
) -> list[Suggestion]:
    """The pairs of which ten more pictures would remove the most errors."""
    found = [each for at in range(len(data.headers) - 1) for each in _seen_pairs(data, outcomes, at)]
    found += _lacking_pairs(data, forecast, calibration)
    worthwhile = (each for each in found if (each.gain or 0) >= LEAST_GAIN)
    return sorted(worthwhile, key=lambda each: -(each.gain or 0))[:SUGGESTIONS]


def _removed_share(pictures: float) -> float:
    """Of a pair's errors. They are taken to fall with the square root of its number of pictures."""
    return 1 - math.sqrt((pictures + 1) / (pictures + 1 + MORE_PICTURES))


def _seen_pairs(data: Dataset, outcomes: Outcomes, attribute: int) -> Iterator[Suggestion]:
    tags = data.splits["train"].all_tags()
    pictures = Counter(pair for each in tags for pair in product(each[attribute], each[-1]))
    tested, errors = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for row, is_right in zip(outcomes.rows, outcomes.is_right[:, attribute] & outcomes.is_right[:, -1], strict=True):
        for pair in product(tags[row][attribute], tags[row][-1]):
            tested[pair] += 1
            errors[pair] += int(not is_right)
    all_tested = tested.total()
    for (state, obj), wrong in sorted((+errors).items()):
        # A pair will be about half a picture rarer than it has been: most that came once came by chance.
        expected = wrong * (1 - 0.5 / pictures[state, obj]) / all_tested
        yield Suggestion(
            state=data.names[attribute][state],
            object=data.names[-1][obj],
            reason=f"{wrong:,} of its {tested[state, obj]:,} held-out pictures got a wrong answer",
            column=data.headers[attribute],
            pictures=pictures[state, obj],
            gain=1000 * expected * _removed_share(pictures[state, obj]),
        )


def _lacking_pairs(data: Dataset, forecast: Forecast, calibration: Calibration) -> Iterator[Suggestion]:
    """Those that likely exist, and whose absence is chance or is a hole in a grid."""
    if not (forecast.seen and forecast.unseen):
        return
    pictures, names = of_attribute(data, 0)
    counts, grid = Counts.of(Labels.of(pictures, names)), torch.tensor(names.grid())
    unseen = counts.unseen(grid)
    shares = counts.log_prior(grid, torch.tensor(calibration.prior_weights), forecast.new_share / 100).exp()
    objects, states = (counts.pairs > 0).sum(1)[grid[:, 0]], (counts.pairs > 0).sum(0)[grid[:, 1]]
    is_likely = (objects >= LIKELY_SHARE * (len(names.objects) - 1)) & (
        states >= LIKELY_SHARE * (len(names.states) - 1)
    )
    # A floor that had to be lowered speaks against every pair that is not lacking by chance.
    whole_floor = 100 * min(LEAST_NEW_SHARE, unseen.double().mean().item())
    expects_holes = forecast.new_share > whole_floor or math.isclose(forecast.new_share, whole_floor)
    may_exist = ~seems_impossible(counts) if expects_holes else may_lack_by_chance(counts)
    for at in (unseen & is_likely & may_exist.flatten()).nonzero()[:, 0]:
        state, obj = names.states[grid[at, 0]], names.objects[grid[at, 1]]
        yield Suggestion(
            state=state,
            object=obj,
            reason=f"it has no picture, though {state} has {objects[at]} other pairs and {obj} has {states[at]}",
            column=data.headers[0],
            pictures=0,
            gain=10 * shares[at].item() * (forecast.seen.value - forecast.unseen.value),
        )


def suspects(data: Dataset, outcomes: Outcomes) -> list[Suspect]:
    """The pictures with a label that the model finds far less likely than its own answer."""
    pictures, tags = data.splits["train"], data.splits["train"].all_tags()
    counts = [Counter(name for each in tags for name in each[column]) for column in range(len(data.headers))]
    is_known = np.array(
        [
            [
                max(map(own.__getitem__, values), default=0) >= FEWEST_TO_JUDGE
                for own, values in zip(counts, tags[row], strict=True)
            ]
            for row in outcomes.rows
        ]
    )
    can_be_judged = is_known & ~outcomes.is_right & ~outcomes.has_new_name[:, None]
    of_answers, of_labels = np.log(np.clip([outcomes.probabilities, outcomes.label_probabilities], 1e-300, None))
    margins = can_be_judged * (of_answers - of_labels)
    found = []
    for at in np.argsort(-margins.max(1), kind="stable")[: min(SUSPECTS, np.count_nonzero(margins.max(1)))]:
        attribute, given = int(margins[at, :-1].argmax()), data.named(tags[outcomes.rows[at]])
        answers = [names[answer] for names, answer in zip(data.names, outcomes.answers[at], strict=True)]
        found.append(
            Suspect(
                path=printable(str(pictures.paths[outcomes.rows[at]])),
                state="; ".join(given[attribute]),
                object="; ".join(given[-1]),
                suggested_state=answers[attribute] if outcomes.probabilities[at, attribute] else "",
                suggested_object=answers[-1],
                margin=margins[at].max(),
            )
        )
    return found
