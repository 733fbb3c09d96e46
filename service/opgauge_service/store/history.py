"""A case's results on the commits of a project's history."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.models import (
    CaseRow,
    CommitRow,
    ProjectRow,
    ReportRow,
    RunRow,
    results,
)


def cases_named(session: Session, names: Sequence[str]) -> dict[int, str]:
    return {
        row.id: row.name for row in session.execute(sa.select(CaseRow.id, CaseRow.name).where(CaseRow.name.in_(names)))
    }


def results_of(
    session: Session, project: ProjectRow, cases: dict[int, str], limit: int
) -> tuple[list[Any], dict[str, Any]]:
    """On the newest `limit` commits, each with the columns of its report; and those commits by their hashes."""
    report = ReportRow.__table__.c
    stored = [report[name] for name in ("run_id", "hardware_id", "method", "base_software_id", "head_software_id")]
    query = sa.select(results, *stored, report.base_commit, report.head_commit, report.project_id)
    query = query.add_columns(RunRow.purpose, RunRow.untrusted).select_from(results).join(ReportRow).join(RunRow)
    query = query.where(results.c.case_id.in_(cases), results.c.report_id.in_(_reports(project, limit)))
    rows = [
        row
        for row in session.execute(query.order_by(results.c.report_id)).mappings()
        if row["project_id"] == project.id and row["hardware_id"] and not row["untrusted"]
    ]
    shas = {row[side] for row in rows for side in ("base_commit", "head_commit")} - {None}
    facts = sa.select(CommitRow.__table__).where(CommitRow.project_id == project.id, CommitRow.sha.in_(shas))
    known = {commit.sha: commit for commit in session.execute(facts) if commit.position or commit.imported}
    return rows, known


def _reports(project: ProjectRow, limit: int) -> sa.Select[int]:
    """Of the newest commits. They are chosen first, so that the time taken does not grow with the history."""
    own = sa.select(CommitRow.sha).where(CommitRow.project_id == project.id)
    measured = sa.exists().where(ReportRow.head_commit == CommitRow.sha)
    placed = own.where(CommitRow.position.is_not(None), measured).order_by(CommitRow.position.desc())
    unplaced = own.where(CommitRow.position.is_(None), CommitRow.imported == sa.true())
    windows = (each.limit(limit).subquery() for each in (placed, unplaced.order_by(CommitRow.committed_at.desc())))
    shas = sa.union_all(*(sa.select(window.c.sha) for window in windows))
    return sa.select(ReportRow.id).where(ReportRow.head_commit.in_(shas)).correlate(None)
