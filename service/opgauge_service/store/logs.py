"""What workers log of their jobs, in the pieces that heartbeats bring."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import protocol
from opgauge.api.worker_protocol import MAX_LOG
from opgauge_service.store.database import wake_on_commit
from opgauge_service.store.models import JobRow, LogRow, RunRow
from opgauge_service.store.paging import position
from opgauge_service.store.wakeups import run_changed

PIECES_PER_PAGE = 100


def append(session: Session, job: JobRow, text: str, *, start: int) -> None:
    """Skips what a repeated heartbeat brought before. The run is locked, so its pieces commit in their ids' order."""
    if new := text[max(job.logged - start, 0) :][: MAX_LOG - job.logged]:
        job.logged += len(new)
        session.add(LogRow(run_id=job.run_id, job_id=job.id, text=new))
        wake_on_commit(session, run_changed(job.run_id))


def after(session: Session, run: RunRow, cursor: str | None) -> protocol.Log:
    last = position(cursor) if cursor else 0
    query = sa.select(LogRow).where(LogRow.run_id == run.id, LogRow.id > last).order_by(LogRow.id)
    rows = session.scalars(query.limit(PIECES_PER_PAGE)).all()
    more = run.status in protocol.OPEN_STATUSES or len(rows) == PIECES_PER_PAGE
    return protocol.Log(
        items=[protocol.LogPiece(job=row.job_id, text=row.text) for row in rows],
        next=str(rows[-1].id if rows else last) if more else None,
    )
