"""A report's cases in two paged tables: those to look at, worst first, and the rest."""

import math
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult
from opgauge_service.store import reports
from opgauge_service.store.models import CaseRow, ReportRow, results

ROWS_PER_PAGE = 50

_ACCURACY, _LATENCY = results.c.accuracy_verdict, results.c.latency_verdict
# Null for a case that needs no look.
_URGENCY = sa.case(
    (_ACCURACY == "regressed", 0),
    (_LATENCY == "slower", 1),
    (_ACCURACY == "failed", 2),
    (_LATENCY == "unsure", 3),
    ((_ACCURACY == "improved") | (_LATENCY == "faster"), 4),
    (_ACCURACY.in_(["new", "removed"]), 5),
)


@dataclass(frozen=True)
class CaseTable:
    cases: list[CaseResult]
    total: int
    page: int
    pages: int


def case_table(session: Session, report: ReportRow, *, changed: bool, op: str | None, page: int) -> CaseTable:
    where = [_URGENCY.is_not(None) if changed else _URGENCY.is_(None)]
    of_op = [results.c.case_id.in_(sa.select(CaseRow.id).filter_by(op=op).correlate(None))] if op else []
    total = reports.count_cases(session, report, *where, *of_op)
    pages = max(1, math.ceil(total / ROWS_PER_PAGE))
    page = min(page, pages)
    # Timed cases are few, and would otherwise be on the last of hundreds of pages.
    first = _URGENCY if changed else _LATENCY.is_(None)
    cases = reports.select_cases(
        session, report, *where, *of_op, first=first, offset=(page - 1) * ROWS_PER_PAGE, limit=ROWS_PER_PAGE
    )
    return CaseTable(cases, total, page, pages)
