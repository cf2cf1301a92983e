"""What an exported file gives: its outputs, and the metadata that describes them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from czsl_models.core.probabilities import ColumnAnswers
from czsl_models.core.tagging_results import Rules, Threshold
from czsl_models.inference.candidates import Among, Choices, Chooser, Thresholds
from czsl_models.version import VERSION

METADATA_KEY, METADATA_VERSION = "czsl", 1
PAIRS, UNFAMILIAR, ACCEPTED = "probabilities", "unfamiliar", "accepted"


def label_output(column: int, part: str = "") -> str:
    """The name of a column's probabilities, or of a set's `part`: confidence, chosen or accepted."""
    return f"label_{column}_{part}" if part else f"label_{column}"


@dataclass(frozen=True)
class Outputs:
    chooser: Chooser
    rules: Rules | None  # of a model from a fit or a refit
    precision: float | None

    def of(self, choices: Choices, slack: float = 0.0) -> dict[str, Tensor]:
        """By name. With `slack`, a picture needs so much less to pass each limit, which only booleans show."""
        outputs, (log_of_pairs, columns, _) = {}, choices.probabilities
        candidates = self.chooser.candidates
        if len(candidates) == len(self.chooser.first.pairs):
            outputs[PAIRS] = log_of_pairs.exp().float()
        elif len(candidates):
            outputs[PAIRS] = log_of_pairs[:, candidates].exp().float()
        thresholds = None if self.precision is None else self.chooser.thresholds(self.precision)
        if not self.rules:
            return outputs

        if slack:
            choices = self._with_slack(choices, slack)
            thresholds = thresholds and _lowered(thresholds, slack)
        for number, column in enumerate(columns):
            outputs[label_output(number)] = column.probabilities.float()
        if choices.unfamiliar is not None:
            outputs[UNFAMILIAR] = choices.unfamiliar
        if thresholds:
            outputs[ACCEPTED] = choices.accepted(thresholds.answers)
        for number in self.chooser.roles.sets:
            outputs[label_output(number, "chosen")] = choices.probabilities.columns[number].chosen
            outputs[label_output(number, "confidence")] = columns[number].confidence.float()
            if thresholds:
                outputs[label_output(number, "accepted")] = choices.accepted_names(number, thresholds.names[number])
        return outputs

    def metadata(self, among: Among) -> dict[str, object]:
        model = self.chooser.first.model
        candidates = list(map(self.chooser.candidate, self.chooser.candidates.tolist()))
        about = {
            "format_version": METADATA_VERSION,
            "czsl_version": VERSION,
            "model": model.settings.model.name,
            "world": among if isinstance(among, str) else None,
            "size": model.resize.size,
            "shorter_side": model.resize.shorter_side,
            "resample": model.resize.resample,
            "pairs": [(state, obj) for state, obj, _ in candidates],
            "seen": [seen for *_, seen in candidates],
        }
        return about | (self._about_labels(self.rules) if self.rules else {})

    def _about_labels(self, rules: Rules) -> dict[str, object]:
        def listed(thresholds: list[Threshold]) -> list[tuple[float, float]]:
            if not self.chooser.has_every_pair:
                return []
            return [(threshold.bound / 100, threshold.probability) for threshold in thresholds]

        labels: list[dict[str, object]] = [
            {
                "header": column.header,
                "kind": column.kind,
                "output": label_output(number),
                "names": column.names,
                "thresholds": listed(rules.thresholds[number]),
            }
            for number, column in enumerate(self.chooser.columns)
        ]
        for number, of_names in zip(self.chooser.roles.sets, rules.name_thresholds, strict=True):
            labels[number]["name_thresholds"] = list(map(listed, of_names))
        return {"labels": labels, "pair_thresholds": listed(rules.thresholds[-1]), "precision": self.precision}

    def _with_slack(self, choices: Choices, slack: float) -> Choices:
        assert self.rules
        columns = list(choices.probabilities.columns)
        for number, calibration in zip(self.chooser.roles.sets, self.rules.sets, strict=True):
            answers = columns[number]
            is_tied = _is_tied(answers, abs(slack), is_joint=calibration.interactions is not None)
            columns[number] = answers._replace(chosen=torch.where(is_tied, slack > 0, answers.chosen))
        familiarity = None if choices.familiarity is None else choices.familiarity + slack
        return Choices(choices.probabilities._replace(columns=columns), familiarity)


def _lowered(thresholds: Thresholds, slack: float) -> Thresholds:
    of_names = {column: [least - slack for least in of_set] for column, of_set in thresholds.names.items()}
    return Thresholds([least - slack for least in thresholds.answers], of_names)


def _is_tied(answers: ColumnAnswers, slack: float, is_joint: bool) -> Tensor:
    """[pictures, names]: whether an answer with this name may be as likely as one without it.

    Where whole subsets compete, the name's presence and its absence must then each be as likely as the best subset.
    """
    confidence = answers.confidence[:, None]
    doubt = torch.minimum(answers.probabilities, 1 - answers.probabilities)
    return (doubt >= (confidence if is_joint else 0.5) - slack) & (confidence > 0)
