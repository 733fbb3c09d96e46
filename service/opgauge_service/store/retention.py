"""Thins what is bulky in old runs. Results, findings and verdicts stay for ever."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store import shards
from opgauge_service.store.models import CaseRow, FindingRow, LogRow, ReportRow, RunRow, evidence

REPORTS_AT_ONCE = 20


def thin_some(session: Session, *, before: datetime) -> int:
    """Drops the logs and evidence of a few runs that ended `before`, but for each finding's leading case."""
    due = sa.select(ReportRow).join(RunRow).where(~ReportRow.thinned, RunRow.finished_at < before)
    reports = session.scalars(due.order_by(ReportRow.id).limit(REPORTS_AT_ONCE)).all()
    for report in reports:
        leading = [case for finding in report.header["findings"] for case in finding["cases"][:1] if "\0" not in case]
        leading += [cases[0] for cases in session.scalars(sa.select(FindingRow.cases).filter_by(report_id=report.id))]
        kept = sa.select(CaseRow.id).where(CaseRow.name.in_(leading))
        session.execute(sa.delete(evidence).where(evidence.c.report_id == report.id, evidence.c.case_id.not_in(kept)))
        session.execute(sa.delete(LogRow).filter_by(run_id=report.run_id))
        report.thinned = True
    if not reports:
        cancelled = sa.select(RunRow.id).where(RunRow.status == "cancelled", RunRow.finished_at < before)
        session.execute(sa.delete(LogRow).where(LogRow.run_id.in_(cancelled)))
        shards.discard(session, RunRow.status == "cancelled", RunRow.finished_at < before)
    return len(reports)
