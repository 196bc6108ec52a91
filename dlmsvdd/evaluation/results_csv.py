"""Results as rows of a CSV file."""

import json

from dlmsvdd.results import Result

COLUMNS = (
    *("file", "score", "threshold", "p_value", "verdict", "regions", "warnings", "nearest", "error"),
    *("kind", "kind_probability", "variant", "variant_probability"),
)


def row(result: Result) -> list[object]:
    fields = result.model_dump(mode="json", exclude={"heatmap"})
    return [cell(fields[column]) for column in COLUMNS]


def cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run text that starts like a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
