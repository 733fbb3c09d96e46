"""A case's result as a row and back, with nothing lost.

What histories and filters need has a column. Any other field goes into `rest` unless it is at its default,
so a field added to the records needs no migration.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from pydantic import BaseModel

from opgauge.records import Accuracy, CaseResult, Score

_SCORED = ("within_tolerance", "max_error", "rms_error", "max_absolute_error", "tolerance_share", "outputs")
# Each record named here has a required field with a column, which is how a row tells that the record was there.
COLUMNS: dict[tuple[str, ...], dict[str, str]] = {
    **{("accuracy", side): {field: f"{side}_{field}" for field in _SCORED} for side in ("base", "head")},
    ("accuracy",): {"verdict": "accuracy_verdict"},
    ("latency", "base"): {"seconds": "base_seconds"},
    ("latency", "head"): {"seconds": "head_seconds"},
    ("latency",): {"verdict": "latency_verdict", "ratio": "ratio", "low": "ratio_low", "high": "ratio_high"},
}
FULL_ROW = ("report_id", "case_id", "position", *(name for each in COLUMNS.values() for name in each.values()), "rest")
PLAIN_ROW = FULL_ROW[: FULL_ROW.index("accuracy_verdict") + 1]

Row = tuple[Any, ...]


def _others(record: type[BaseModel], with_column: Collection[str]) -> tuple["itemgetter[Any]", Any]:
    """Picks the fields that have no column from a record's `__dict__`; and what it picks when all are at default."""
    defaults = {name: field.default for name, field in record.model_fields.items() if name not in with_column}
    pick = itemgetter(*defaults)
    return pick, pick(defaults)


def to_rows(report_id: int, case_ids: Sequence[int], results: Sequence[CaseResult]) -> tuple[list[Row], list[Row]]:
    """Rows of `PLAIN_ROW` and rows of `FULL_ROW`.

    Nearly all results are an accuracy verdict with nothing to remark. Dumping those would cost more than storing them.
    """
    of_case, plain_case = _others(CaseResult, ("id", "op", "dtype", "accuracy"))
    of_accuracy, plain_accuracy = _others(Accuracy, ("verdict", "base", "head"))
    of_score, plain_score = _others(Score, _SCORED)
    scored, unscored = itemgetter(*_SCORED), (None,) * len(_SCORED)
    plain, full = [], []
    for position, (case_id, result) in enumerate(zip(case_ids, results, strict=True)):
        accuracy = result.accuracy
        if accuracy and of_case(result.__dict__) == plain_case and of_accuracy(accuracy.__dict__) == plain_accuracy:
            base, head = accuracy.base and accuracy.base.__dict__, accuracy.head and accuracy.head.__dict__
            if head and of_score(head) == plain_score and (not base or of_score(base) == plain_score):
                before = scored(base) if base else unscored
                plain.append((report_id, case_id, position, *before, *scored(head), accuracy.verdict))
                continue
        full.append((report_id, case_id, position, *_taken_apart(result)))
    return plain, full


def _taken_apart(result: CaseResult) -> Iterator[Any]:
    rest = result.model_dump(mode="json", exclude_defaults=True, exclude={"id", "op", "dtype"})
    for path, columns in COLUMNS.items():  # inner records first, so that an outer one can be left empty
        parent = rest if len(path) == 1 else rest.get(path[0], {})
        record = parent.get(path[-1], {})
        for field in columns:
            yield record.pop(field, None)
        if not record:
            parent.pop(path[-1], None)
    yield json.dumps(rest, separators=(",", ":")) if rest else None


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
