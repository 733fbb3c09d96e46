"""A case's result as a row and back, with nothing lost.

What histories and filters need has a column. Any other field goes into `rest` unless it is at its default,
so a field added to the records needs no migration.
"""

from collections.abc import Mapping
from typing import Any

from opgauge.records import CaseResult

# Each record named here has a required field with a column, which is how a row tells that the record was there.
COLUMNS: dict[tuple[str, ...], dict[str, str]] = {
    **{
        ("accuracy", side): {
            field: f"{side}_{field}"
            for field in ("within_tolerance", "max_error", "rms_error", "max_absolute_error", "outputs")
        }
        for side in ("base", "head")
    },
    ("accuracy",): {"verdict": "accuracy_verdict"},
    ("latency", "base"): {"seconds": "base_seconds"},
    ("latency", "head"): {"seconds": "head_seconds"},
    ("latency",): {"verdict": "latency_verdict", "ratio": "ratio", "low": "ratio_low", "high": "ratio_high"},
}
EMPTY_ROW = dict.fromkeys(column for columns in COLUMNS.values() for column in columns.values())


def to_row(result: CaseResult) -> dict[str, Any]:
    rest = result.model_dump(mode="json", exclude_defaults=True, exclude={"id", "op", "dtype"})
    row: dict[str, Any] = dict(EMPTY_ROW)
    for path, columns in COLUMNS.items():  # inner records first, so that an outer one can be left empty
        parent = rest if len(path) == 1 else rest.get(path[0], {})
        if record := parent.get(path[-1]):
            for field, column in columns.items():
                row[column] = record.pop(field, None)
            if not record:
                del parent[path[-1]]
    row["rest"] = rest or None
    return row


def from_row(row: Mapping[Any, Any]) -> CaseResult:
    """From the columns of `results` and of its case."""
    fields = {"id": row["name"], "op": row["op"], "dtype": row["dtype"], **(row["rest"] or {})}
    for path, columns in COLUMNS.items():
        if stored := {field: value for field, column in columns.items() if (value := row[column]) is not None}:
            record = fields
            for key in path:
                record = record.setdefault(key, {})
            record.update(stored)
    return CaseResult.model_validate(fields)
