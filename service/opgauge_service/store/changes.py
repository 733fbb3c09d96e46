"""The commits that a forge asked about, and the approvals that those from forks wait for."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session, contains_eager

from opgauge.api import findings as bodies
from opgauge.api.protocol import OPEN_STATUSES
from opgauge_service.errors import NotFound
from opgauge_service.store import projects, runs, tasks
from opgauge_service.store.models import AutomationRow, ChangeRow, ChangeState, CommitRow, RunRow
from opgauge_service.store.paging import Window, by_id, page_of


def latest_of(session: Session, project_id: int, pull_request: int) -> ChangeRow | None:
    query = sa.select(ChangeRow).filter_by(project_id=project_id, pull_request=pull_request)
    return session.scalar(query.order_by(ChangeRow.id.desc()).limit(1))


def of_run(session: Session, run: RunRow) -> ChangeRow | None:
    """Also of a run that retries the change's."""
    alike = at_commit(session, run.project_id, run.head)
    first = runs.first_try(session, run)
    return next((change for change in alike if change.run and runs.first_try(session, change.run) is first), None)


def running(session: Session, project_id: int, **fields: object) -> list[ChangeRow]:
    query = sa.select(ChangeRow).filter_by(project_id=project_id, **fields).join(RunRow)
    return list(session.scalars(query.where(RunRow.status.in_(OPEN_STATUSES))))


def stands(change: ChangeRow) -> bool:
    """Whether it has a verdict or will get one."""
    return change.state != "superseded" and not (change.run and change.run.status in ("cancelled", "failed"))


def with_key(session: Session, project_id: int, key: str) -> ChangeRow | None:
    return session.scalar(sa.select(ChangeRow).filter_by(project_id=project_id, key=key))


def default_branch(session: Session, project_id: int) -> str | None:
    """As the forge last named it. The generic webhook need not, and then the pushes tell."""
    if named := session.scalar(sa.select(AutomationRow.default_branch).filter_by(project_id=project_id)):
        return named
    pushed = sa.select(ChangeRow.branch).filter_by(project_id=project_id, kind="push").order_by(ChangeRow.id)
    placed = sa.exists().where(
        CommitRow.project_id == project_id, CommitRow.sha == ChangeRow.head, CommitRow.position.is_not(None)
    )
    usual = ChangeRow.branch.in_(("main", "master"))
    return session.scalar(pushed.where(usual).limit(1)) or session.scalar(pushed.where(placed).limit(1))


def is_on_default_branch(session: Session, change: ChangeRow) -> bool:
    return change.kind == "push" and change.branch == (
        change.default_branch or default_branch(session, change.project_id)
    )


def pushes_to(session: Session, project_id: int, branch: str | None, *, judged: int) -> list[ChangeRow]:
    """As they arrived, back to where that many of them were judged."""
    own = sa.select(ChangeRow).filter_by(project_id=project_id, kind="push", branch=branch).join(RunRow)
    finished = own.with_only_columns(ChangeRow.id).where(RunRow.status == "finished").order_by(ChangeRow.id.desc())
    first = session.scalar(finished.offset(judged - 1).limit(1)) or 0
    query = own.where(ChangeRow.id >= first).options(contains_eager(ChangeRow.run))
    return list(session.scalars(query.order_by(ChangeRow.id)))


def merged_among(session: Session, project_id: int, shas: Sequence[str]) -> set[int]:
    """The pull requests that these commits come from."""
    query = sa.select(ChangeRow.pull_request).filter_by(project_id=project_id)
    return set(filter(None, session.scalars(query.where(ChangeRow.head.in_(shas) | ChangeRow.merged_as.in_(shas)))))


def approvals(
    session: Session, window: Window, *, project: str | None, states: Sequence[ChangeState] = ("waiting",)
) -> tuple[list[bodies.Approval], str | None]:
    where = [ChangeRow.project_id == projects.named(session, project).id] if project else []
    rows, cursor = page_of(session, ChangeRow, window, ChangeRow.state.in_(states), *where)
    return list(map(describe, rows)), cursor


def count_waiting(session: Session, project_id: int) -> int:
    return session.scalars(
        sa.select(sa.func.count(ChangeRow.id)).filter_by(project_id=project_id, state="waiting")
    ).one()


def of_fork(session: Session, approval_id: int) -> ChangeRow:
    change = by_id(session, ChangeRow, approval_id)
    if change is None or not change.fork:
        raise NotFound(f"there is no approval {approval_id}")
    return change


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


def unanswered(session: Session, project_id: int) -> list[ChangeRow]:
    """Those of which the forge has yet to hear, oldest first."""
    query = sa.select(ChangeRow).where(ChangeRow.project_id == project_id, ChangeRow.unanswered > 0)
    return list(session.scalars(query.order_by(ChangeRow.id)))


def latest_refusal(session: Session, project_id: int) -> str | None:
    return next((change.problem for change in reversed(unanswered(session, project_id)) if change.problem), None)


def at_commit(session: Session, project_id: int, sha: str) -> list[ChangeRow]:
    """Oldest first."""
    return list(session.scalars(sa.select(ChangeRow).filter_by(project_id=project_id, head=sha).order_by(ChangeRow.id)))
