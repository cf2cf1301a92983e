"""Each picture's result, as a table that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.data.findings import printable
from czsl_models.data.splits.export import escape
from czsl_models.evaluation.measuring import Predictions
from czsl_models.io.origins import with_origins

HEADER = ("path", "split", "state", "object", "seen", "predicted_state", "predicted_object", "right")


def predictions_table(vocabulary: Vocabulary, splits: Iterable[tuple[str, Split, Predictions]]) -> bytes:
    text, states, objects, seen = io.StringIO(), vocabulary.states, vocabulary.objects, set(vocabulary.seen)
    table = csv.writer(text)
    table.writerow(HEADER)
    for name, split, found in splits:
        for path, label, best, right in zip(split.paths, split.labels, found.pairs, found.right, strict=True):
            given = (
                printable(with_origins(str(path))),
                name,
                states[label[0]],
                objects[label[1]],
                str(label in seen).lower(),
            )
            table.writerow(map(escape, [*given, states[best[0]], objects[best[1]], str(right).lower()]))
    return text.getvalue().encode("utf-8-sig")  # the mark tells spreadsheets that it is UTF-8
