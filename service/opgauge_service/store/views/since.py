"""The comparisons of the default branch with one of its tags."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.models import CommitRow, ReportRow, RunRow
from opgauge_service.store.views.runs import AUXILIARY

_REPORTS_SEEN = 100


def newest_reports(session: Session, project_id: int, base: str) -> list[tuple[RunRow, ReportRow, CommitRow]]:
    """For each kind of hardware, of the timed comparisons with that commit the one whose head is the newest."""
    is_head = (CommitRow.project_id == project_id) & (CommitRow.sha == ReportRow.head_commit)
    query = (
        sa.select(RunRow, ReportRow, CommitRow)
        .join_from(RunRow, ReportRow)
        .join(CommitRow, is_head)
        .where(RunRow.project_id == project_id, RunRow.verdict.is_not(None), RunRow.purpose.not_in(AUXILIARY))
        .where(ReportRow.base_commit == base, CommitRow.position.is_not(None))
        .order_by(CommitRow.position.desc(), ReportRow.id.desc())
    )
    found: dict[int | None, tuple[RunRow, ReportRow, CommitRow]] = {}
    for run, report, commit in session.execute(query.limit(_REPORTS_SEEN)):
        if run.case_ids is None and "latency" in (run.checks or ["latency"]):
            found.setdefault(report.hardware_id, (run, report, commit))
    return list(found.values())
