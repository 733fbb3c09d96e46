"""The commits that a project's history shows, and a case's results on them."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store import commits
from opgauge_service.store.models import RESULTS_WORKER, CaseRow, CommitRow, ReportRow, RunRow, WorkerRow, results


class Stretch:
    """The newest `limit` measured commits. They are chosen first, so the time taken does not grow with the history."""

    def __init__(self, session: Session, project_id: int, limit: int) -> None:
        self._session, self._project_id, self._limit = session, project_id, limit
        own = sa.select(CommitRow.sha, CommitRow.position).where(CommitRow.project_id == project_id)
        measured = sa.exists().where(ReportRow.head_commit == CommitRow.sha)
        placed = own.where(CommitRow.position.is_not(None), measured).order_by(CommitRow.position.desc())
        unplaced = own.where(CommitRow.position.is_(None), CommitRow.imported == sa.true())
        unplaced = unplaced.order_by(CommitRow.committed_at.desc(), CommitRow.claimed_position.desc())
        heads = sa.union_all(*(sa.select(each.limit(limit).subquery().c.sha) for each in (placed, unplaced)))
        self.reports = sa.select(ReportRow.id).where(ReportRow.head_commit.in_(heads)).correlate(None)
        self._oldest = session.scalar(placed.with_only_columns(CommitRow.position).offset(limit - 1).limit(1)) or 0

    def facts(self, shas: Iterable[str | None]) -> dict[str, dict[str, Any]]:
        """The fields of a point, for those of the commits that lie in it. A report's base may lie far before."""
        own = sa.select(CommitRow.__table__).where(CommitRow.project_id == self._project_id)
        rows = self._session.execute(own.where(CommitRow.sha.in_(set(shas) - {None}))).all()
        placed = sorted(
            (row for row in rows if row.position and row.position >= self._oldest), key=lambda row: row.position
        )
        tags = commits.tags_of(self._session, self._project_id)
        return {
            row.sha: {
                "commit": row.sha,
                "position": row.position or row.claimed_position,
                "subject": row.subject,
                "committed_at": row.committed_at,
                "tags": [name for name, sha in tags.items() if sha == row.sha],
            }
            for row in (*placed[-self._limit :], *(row for row in rows if row.imported and not row.position))
        }

    def results_of(self, cases: Sequence[str]) -> list[Any]:
        """Oldest first, each with the columns of its case and its report."""
        report = ReportRow.__table__.c
        stored = report["project_id", "run_id", "hardware_id", "method", "base_commit", "head_commit"]
        query = sa.select(results, *stored, report.base_software_id, report.head_software_id)
        query = query.add_columns(CaseRow.name, CaseRow.op, CaseRow.dtype, RunRow.purpose, RunRow.untrusted)
        query = query.add_columns(WorkerRow.name.label("worker")).select_from(results).join(CaseRow).join(ReportRow)
        query = query.join(RunRow).outerjoin(WorkerRow, WorkerRow.id == RESULTS_WORKER)
        ids = self._session.scalars(sa.select(CaseRow.id).where(CaseRow.name.in_(cases))).all()
        query = query.where(results.c.case_id.in_(ids), results.c.report_id.in_(self.reports))
        return [
            row
            for row in self._session.execute(query.order_by(results.c.report_id)).mappings()
            if row["project_id"] == self._project_id and row["hardware_id"] and not row["untrusted"]
        ]
