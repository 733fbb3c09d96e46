"""A stored report's lines, and one case of it in full."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult
from opgauge_service.store import commits, reports
from opgauge_service.store.models import CaseRow, FindingRow, ReportRow, RunRow, evidence, results
from opgauge_service.store.views.findings import ListedFinding, listed

_COLUMNS = (
    *("accuracy_verdict", "base_max_error", "head_max_error"),
    *("latency_verdict", "base_seconds", "head_seconds", "ratio", "ratio_low", "ratio_high"),
)
_NAMES_SEARCHED = 5000


def hardware_name(run: RunRow, report: ReportRow) -> str:
    """What `?hardware=` calls the report; empty where the run has only this one."""
    return run.hardware[report.target] if len(run.hardware) > 1 else ""


def tracked_in(session: Session, run: RunRow, report: ReportRow) -> list[ListedFinding]:
    """The findings that the run opened, and those opened before that came in among its commits."""
    if not report.summary["findings"]:
        return []
    among = commits.of_run(session, run.id)
    earlier = FindingRow.pull_request.is_(None) & (FindingRow.culprit.in_(among) | FindingRow.bad.in_(among))
    own = (FindingRow.run_id == run.id) | (FindingRow.report_id == report.id)
    query = sa.select(FindingRow).filter_by(project_id=run.project_id, hardware_id=report.hardware_id)
    rows = session.scalars(query.where(own | earlier).order_by(FindingRow.id))
    return listed(session, rows)


def first_with_evidence(session: Session, report: ReportRow, cases: Sequence[str]) -> str | None:
    """It is kept for some of an op's cases only."""
    query = sa.select(CaseRow.name).join(evidence).where(evidence.c.report_id == report.id)
    kept = set(session.scalars(query.where(CaseRow.name.in_(cases[:_NAMES_SEARCHED]))))
    return next((case for case in cases if case in kept), None)


def figures(session: Session, report: ReportRow, *, op: str | None = None) -> Sequence[Any]:
    """Rows of case, op, dtype, `rest` as JSON text, and `_COLUMNS`."""
    rest_text = sa.cast(results.c.rest, sa.Text)  # for pydantic to parse, which is faster than json
    query = sa.select(CaseRow.name, CaseRow.op, CaseRow.dtype, rest_text, *results.c[_COLUMNS]).join(CaseRow)
    query = query.where(results.c.report_id == report.id, sa.true() if op is None else CaseRow.op == op)
    return session.connection().execute(query.order_by(results.c.position)).all()


def table_cases(session: Session, report: ReportRow) -> list[CaseResult]:
    """The timed and the listed ones. As text, since PostgreSQL looks into no JSON that holds a NUL."""
    is_listed = sa.cast(results.c.rest, sa.Text).contains('"listed"')
    return reports.select_cases(session, report, results.c.latency_verdict.is_not(None) | is_listed)
