"""Asking for a task in the transaction that gives cause for it, so that no crash can part the two."""

import uuid
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.database import upsert, wake_on_commit
from opgauge_service.store.models import ChangeRow, TaskKind, TaskRow, now

TASK_DUE = "chore due"


def request(session: Session, project_id: int, kind: TaskKind, at: datetime | None = None) -> None:
    insert = upsert(session, TaskRow).values(project_id=project_id, kind=kind, due_at=at or now(), failures=0)
    sooner = sa.case((TaskRow.due_at < insert.excluded.due_at, TaskRow.due_at), else_=insert.excluded.due_at)
    session.execute(insert.on_conflict_do_update(index_elements=["project_id", "kind"], set_={"due_at": sooner}))
    wake_on_commit(session, TASK_DUE)


def release(session: Session, project_id: int, kind: TaskKind) -> None:
    """Ends the pause after a failure, whose cause may have been mended."""
    session.execute(sa.update(TaskRow).filter_by(project_id=project_id, kind=kind).values(held_until=None, failures=0))


def request_statuses(session: Session, project_id: int, *which: sa.ColumnElement[bool]) -> None:
    """The forge is to hear how these changes stand now."""
    news = sa.update(ChangeRow).where(ChangeRow.project_id == project_id, *which)
    news = news.values(unanswered=ChangeRow.unanswered + 1, retry_at=None).returning(ChangeRow.id)
    if session.scalars(news).all():
        request(session, project_id, "answer")


def is_due(at: datetime) -> sa.ColumnElement[bool]:
    free = TaskRow.flow.is_(None) & (TaskRow.held_until.is_(None) | (TaskRow.held_until <= at))
    return free & (TaskRow.due_at <= at)


def claim(session: Session, task: TaskRow, at: datetime) -> str | None:
    """The id of the flow that is to do it; None where another replica was quicker."""
    taking = sa.update(TaskRow).filter_by(project_id=task.project_id, kind=task.kind).where(is_due(at))
    return session.scalar(taking.values(flow=f"{task.kind}-{uuid.uuid4()}", due_at=None).returning(TaskRow.flow))


def finish(session: Session, flow: str, *, again_at: datetime | None) -> None:
    if task := session.scalar(sa.select(TaskRow).filter_by(flow=flow).with_for_update()):
        task.flow, task.failures, task.problem, task.held_until = None, 0, None, None
        task.due_at = min(filter(None, (task.due_at, again_at)), default=None)
        wake_on_commit(session, TASK_DUE)


def hold(session: Session, flow: str, problem: str, *, wait: float, longest: float) -> None:
    """Tries again after `wait` seconds or a pause that doubles, whichever is longer."""
    if task := session.scalar(sa.select(TaskRow).filter_by(flow=flow).with_for_update()):
        pause = max(wait, min(2 ** min(task.failures, 20), longest))
        task.flow, task.failures, task.problem = None, task.failures + 1, problem
        task.due_at, task.held_until = now(), now() + timedelta(seconds=pause)


def held(session: Session, project_id: int) -> list[TaskRow]:
    return list(
        session.scalars(sa.select(TaskRow).where(TaskRow.project_id == project_id, TaskRow.problem.is_not(None)))
    )


def due(session: Session, *, also_claimed: bool) -> list[TaskRow]:
    wanted = is_due(now()) | (TaskRow.flow.is_not(None) if also_claimed else sa.false())
    return list(session.scalars(sa.select(TaskRow).where(wanted)))
