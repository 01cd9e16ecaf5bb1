"""Reports as CSV that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Mapping, Sequence


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    csv.writer(text).writerows(
        [_cell(value) for value in line]
        for line in ([columns] if rows else [])
        + [[row.get(name) for name in columns] for row in rows]
    )
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return " ".join(f"{name} {amount}" for name, amount in value.items())
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
