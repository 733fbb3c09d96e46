"""The commits that a forge asked about, and the approvals that those from forks wait for."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge.api.protocol import OPEN_STATUSES
from opgauge_service.store import commits, projects, tasks
from opgauge_service.store.models import ChangeRow, RunRow
from opgauge_service.store.paging import Window, page_of


def latest_of(session: Session, project_id: int, pull_request: int) -> ChangeRow | None:
    query = sa.select(ChangeRow).filter_by(project_id=project_id, pull_request=pull_request)
    return session.scalar(query.order_by(ChangeRow.id.desc()).limit(1))


def of_run(session: Session, run: RunRow) -> ChangeRow | None:
    """Also of a run that retries the change's."""

    def first_try(each: RunRow) -> RunRow:
        return first_try(session.get_one(RunRow, each.retry_of)) if each.retry_of else each

    alike = session.scalars(sa.select(ChangeRow).filter_by(project_id=run.project_id, head=run.head)).all()
    return next((change for change in alike if change.run and first_try(change.run) is first_try(run)), None)


def running(session: Session, project_id: int, **fields: object) -> list[ChangeRow]:
    query = sa.select(ChangeRow).filter_by(project_id=project_id, **fields).join(RunRow)
    return list(session.scalars(query.where(RunRow.status.in_(OPEN_STATUSES))))


def stands(change: ChangeRow) -> bool:
    """Whether it has a verdict or will get one."""
    return change.run.status not in ("cancelled", "failed") if change.run else change.state != "superseded"


def is_on_default_branch(session: Session, change: ChangeRow) -> bool:
    placed = commits.position(session, change.project_id, change.head)
    return change.kind == "push" and (change.branch == change.default_branch or placed is not None)


def waiting(session: Session, window: Window, *, project: str | None) -> tuple[list[bodies.Approval], str | None]:
    where = [ChangeRow.project_id == projects.named(session, project).id] if project else []
    rows, cursor = page_of(session, ChangeRow, window, ChangeRow.state == "waiting", *where)
    return list(map(describe, rows)), cursor


def describe(change: ChangeRow) -> bodies.Approval:
    return bodies.Approval(
        id=change.id,
        project=change.project.name,
        pull_request=change.pull_request or 0,
        head=change.head,
        author=change.author,
        title=change.title,
        state=change.state,
        run=change.run_id,
        created_at=change.created_at,
    )


def tell_forge(session: Session, change: ChangeRow) -> None:
    tasks.request_statuses(session, change.project_id, ChangeRow.id == change.id)
