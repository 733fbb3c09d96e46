"""Timings that another tool made, kept in the same history."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import Report
from opgauge_service.errors import Invalid
from opgauge_service.store import runs
from opgauge_service.store.database import upsert
from opgauge_service.store.models import CommitRow, ProjectRow, RunRow, now


def store(
    session: Session,
    project: ProjectRow,
    report: Report,
    *,
    key: str,
    committed_at: datetime | None = None,
    position: int | None = None,
) -> tuple[RunRow, bool]:
    """The report as an ended run, and whether it is new; a `key` that was seen before stores nothing.

    A commit that no worker has placed is ordered by `position`, else by `committed_at`, else as it was imported.
    """
    if report.head is None or report.head.commit is None or report.hardware is None:
        raise Invalid("imported results need their commit and their hardware")
    facts = {"parents": [], "subject": report.head.subject or "", "author": "", "committed_at": committed_at or now()}
    insert = upsert(session, CommitRow).values(
        project_id=project.id, sha=report.head.commit, imported=True, claimed_position=position, **facts
    )
    claimed = sa.func.coalesce(insert.excluded.claimed_position, CommitRow.claimed_position)
    update = {"imported": True, "claimed_position": claimed}
    session.execute(insert.on_conflict_do_update(index_elements=["project_id", "sha"], set_=update))
    return runs.store_imported(session, project, report, key=key)
