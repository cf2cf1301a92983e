"""Each picture's result, as a table that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from czsl_models.data.dataset import Split, Vocabulary
from czsl_models.data.findings import printable
from czsl_models.data.tables.writing import escape
from czsl_models.evaluation.measuring import Predictions
from czsl_models.io.archive_paths import with_origins

HEADER = ("path", "split", "state", "object", "seen", "predicted_state", "predicted_object", "right")


def predictions_table(vocabulary: Vocabulary, splits: Iterable[tuple[str, Split, Predictions]]) -> bytes:
    """A CSV file with a row for each picture. `splits` has each split's name, its pictures and their predictions."""
    states, objects = vocabulary.states, vocabulary.objects
    seen = set(vocabulary.seen)
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(HEADER)
    for name, split, predictions in splits:
        pictures = zip(split.paths, split.labels, predictions.pairs, predictions.right, strict=True)
        for path, label, predicted, is_right in pictures:
            cells = (
                printable(with_origins(str(path))),
                name,
                states[label[0]],
                objects[label[1]],
                str(label in seen).lower(),
                states[predicted[0]],
                objects[predicted[1]],
                str(is_right).lower(),
            )
            table.writerow(map(escape, cells))
    return text.getvalue().encode("utf-8-sig")  # the mark tells spreadsheets that it is UTF-8
