"""Asking for a chore in the transaction that gives cause for it, so that no crash can part the two."""

import uuid
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.database import announce, upsert
from opgauge_service.store.models import now
from opgauge_service.tracking.models import ChangeRow, ChoreKind, ChoreRow

CHORE_DUE = "chore due"


def request(session: Session, project_id: int, kind: ChoreKind, at: datetime | None = None) -> None:
    insert = upsert(session, ChoreRow).values(project_id=project_id, kind=kind, due_at=at or now(), failures=0)
    sooner = sa.case((ChoreRow.due_at < insert.excluded.due_at, ChoreRow.due_at), else_=insert.excluded.due_at)
    session.execute(insert.on_conflict_do_update(index_elements=["project_id", "kind"], set_={"due_at": sooner}))
    announce(session, CHORE_DUE)


def release(session: Session, project_id: int, kind: ChoreKind) -> None:
    """Ends the pause after a failure, whose cause may have been mended."""
    session.execute(sa.update(ChoreRow).filter_by(project_id=project_id, kind=kind).values(held_until=None, failures=0))


def request_answer(session: Session, project_id: int, *which: sa.ColumnElement[bool]) -> None:
    """The forge is to hear how these changes stand now."""
    news = sa.update(ChangeRow).where(ChangeRow.project_id == project_id, *which)
    news = news.values(unanswered=ChangeRow.unanswered + 1, retry_at=None).returning(ChangeRow.id)
    if session.scalars(news).all():
        request(session, project_id, "answer")


def is_due(at: datetime) -> sa.ColumnElement[bool]:
    free = ChoreRow.flow.is_(None) & (ChoreRow.held_until.is_(None) | (ChoreRow.held_until <= at))
    return free & (ChoreRow.due_at <= at)


def claim(session: Session, chore: ChoreRow, at: datetime) -> str | None:
    """The id of the flow that is to do it; None where another replica was quicker."""
    taking = sa.update(ChoreRow).filter_by(project_id=chore.project_id, kind=chore.kind).where(is_due(at))
    return session.scalar(taking.values(flow=f"{chore.kind}-{uuid.uuid4()}", due_at=None).returning(ChoreRow.flow))


def finish(session: Session, flow: str, *, again_at: datetime | None) -> None:
    if chore := session.scalar(sa.select(ChoreRow).filter_by(flow=flow).with_for_update()):
        chore.flow, chore.failures, chore.problem, chore.held_until = None, 0, None, None
        chore.due_at = min(filter(None, (chore.due_at, again_at)), default=None)
        announce(session, CHORE_DUE)


def hold(session: Session, flow: str, problem: str, *, wait: float, longest: float) -> None:
    """Tries again after `wait` seconds or a pause that doubles, whichever is longer."""
    if chore := session.scalar(sa.select(ChoreRow).filter_by(flow=flow).with_for_update()):
        pause = max(wait, min(2 ** min(chore.failures, 20), longest))
        chore.flow, chore.failures, chore.problem = None, chore.failures + 1, problem
        chore.due_at, chore.held_until = now(), now() + timedelta(seconds=pause)
