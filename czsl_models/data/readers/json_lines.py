"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator

from czsl_models.data.config import SourceConfig
from czsl_models.data.findings import Findings
from czsl_models.data.readers.columns import find_columns
from czsl_models.data.readers.names import trim
from czsl_models.data.readers.records import BAD_ROWS, HEADER_WITHIN, Table, as_records
from czsl_models.errors import InputError


def read_json_lines(lines: list[str], config: SourceConfig, findings: Findings) -> Table:
    if "".join(lines[:HEADER_WITHIN]).lstrip().startswith("["):
        raise InputError("it holds a JSON list. Write JSON Lines: one object on each line.")
    objects = dict(_parse_json_lines(lines, findings))
    if not objects:
        raise InputError("no line of it is a JSON object. Write JSON Lines: one object on each line.")
    header = list(dict.fromkeys(key for values in objects.values() for key in values))
    columns = find_columns(header, config)
    keys = {role: header[position] for role, position in columns.items()}
    rows = ((place, {role: values.get(key) for role, key in keys.items()}) for place, values in objects.items())
    return Table(header, columns, list(as_records(rows, findings)))


def _parse_json_lines(lines: list[str], findings: Findings) -> Iterator[tuple[str, dict[str, object]]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_without_repeats)
    for number, line in enumerate(map(trim, lines), 1):
        if not line:
            continue
        try:
            values = decoder.decode(line)
            if not isinstance(values, dict):
                raise ValueError("it is another kind of value")
            yield f"line {number}", values
        except (ValueError, RecursionError) as error:
            findings.faults.add(BAD_ROWS, f"line {number}: not one JSON object ({getattr(error, 'msg', error)})")


def _without_repeats(items: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(items)
    if len(values) < len(items):
        raise ValueError("a key is repeated")
    return values
