"""Where a model is weak, from its folds' test pictures, and so what to photograph next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from statistics import fmean
from typing import Literal, TypeVar

from czsl_models.data.dataset import Dataset
from czsl_platform.runs.folder import PREDICTIONS_FILE, RunFolder
from czsl_platform.runs.predictions import Outcome, read_predictions
from czsl_platform.runs.records import Suggestion, Weakness
from czsl_platform.runs.trial import Trial

Key = TypeVar("Key", bound=Hashable)

SHOWN = 3  # of each kind
GOOD_ENOUGH = 95  # percent
FEW = 10  # pictures of a pair


class Advice:
    def __init__(self, dataset: Dataset, folder: RunFolder, trials: list[Trial]) -> None:
        self._states, self._objects = dataset.vocabulary.states, dataset.vocabulary.objects
        self._pictures = Counter((self._states[s], self._objects[o]) for s, o in dataset.splits["train"].labels)
        tables = (read_predictions(folder.path / f"trials/{trial.id}/{PREDICTIONS_FILE}") for trial in trials)
        self._tested = [each for table in tables for each in table if each.split == "test"]

    def weakest(self, role: Literal["state", "object"]) -> list[Weakness]:
        """The states or the objects that are predicted rightly least often."""
        side = ("state", "object").index(role)
        hits = _group(
            self._tested, lambda each: each.label[side], lambda each: each.label[side] == each.predicted[side]
        )
        found = (Weakness(name=name, accuracy=100 * fmean(own), pictures=len(own)) for name, own in hits.items())
        return sorted((each for each in found if each.accuracy < GOOD_ENOUGH), key=lambda each: each.accuracy)[:SHOWN]

    def photograph_next(self) -> list[Suggestion]:
        """Seen pairs that are often wrong, missing pairs of the names that do worst when unseen, and rare pairs."""
        reasons = {}
        seen = _group((each for each in self._tested if each.seen), lambda each: each.label, lambda each: each.right)
        for pair in sorted(seen, key=lambda pair: fmean(seen[pair]))[:SHOWN]:
            if (accuracy := 100 * fmean(seen[pair])) < GOOD_ENOUGH:
                reasons[pair] = f"only {accuracy:.0f}% of its pictures were labelled rightly"
        reasons |= dict.fromkeys(self._lacking()[:SHOWN], "the data has no picture of it, if it exists")
        for pair, count in self._pictures.most_common()[: -SHOWN - 1 : -1]:
            if count < FEW:
                reasons.setdefault(pair, f"the data has only {count} of it")
        return [Suggestion(state=state, object=obj, reason=reason) for (state, obj), reason in reasons.items()]

    def _lacking(self) -> list[tuple[str, str]]:
        unseen = [each for each in self._tested if not each.seen]
        of_state = _group(unseen, lambda each: each.label[0], lambda each: each.right)
        of_object = _group(unseen, lambda each: each.label[1], lambda each: each.right)
        by_state, by_object = ({name: fmean(hits) for name, hits in each.items()} for each in (of_state, of_object))
        lacking = (
            (state, obj) for state in self._states for obj in self._objects if (state, obj) not in self._pictures
        )
        return sorted(lacking, key=lambda pair: by_state.get(pair[0], 0) + by_object.get(pair[1], 0))


def _group(
    outcomes: Iterable[Outcome], key: Callable[[Outcome], Key], is_hit: Callable[[Outcome], bool]
) -> dict[Key, list[bool]]:
    hits = defaultdict(list)
    for each in outcomes:
        hits[key(each)].append(is_hit(each))
    return hits
