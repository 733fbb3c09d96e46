"""The commits that a forge asked about: their runs, and the approval of those from forks."""

from contextlib import suppress
from dataclasses import asdict

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as tracking
from opgauge.api.protocol import OPEN_STATUSES
from opgauge_service.forges.events import Change
from opgauge_service.refusals import Conflict, NotFound
from opgauge_service.store import projects, runs
from opgauge_service.store.models import ProjectRow, RunRow, now
from opgauge_service.store.paging import Window, by_id, page_of
from opgauge_service.tracking import automation, chores, commits
from opgauge_service.tracking.launching import launch
from opgauge_service.tracking.models import ChangeRow


def add(session: Session, project: ProjectRow, change: Change, key: str) -> ChangeRow:
    row = ChangeRow(project=project, key=key, state="waiting", **asdict(change))
    session.add(row)
    session.flush()
    if change.fork:
        _tell_forge(session, row)
    else:
        _start(session, row)
    return row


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


def supersede(session: Session, change: ChangeRow) -> bool:
    """Whether there was anything to stop."""
    if change.state == "waiting":
        change.state = "superseded"
        _tell_forge(session, change)
        return True
    if change.run and change.run.status in OPEN_STATUSES:
        with suppress(Conflict):  # it has only just ended
            runs.cancel(session, change.run.id, now=now())
            change.state = "superseded"
            return True
    return False


def bridge_broken_push(session: Session, change: ChangeRow) -> bool:
    """A push onto a commit that could not be judged goes back to that one's base, or a regression could slip by."""
    query = sa.select(ChangeRow).filter_by(project_id=change.project_id, kind="push", branch=change.branch)
    before = session.scalar(query.where(ChangeRow.head == change.base, ChangeRow.id < change.id).limit(1))
    if change.kind != "push" or not (before and before.base and before.run and before.run.status == "failed"):
        return False
    change.base = before.base
    _start(session, change)
    return True


def decide(session: Session, approval_id: int, *, approved: bool) -> tracking.Approval:
    """An approval holds for one commit: the next push to the fork waits again."""
    change = by_id(session, ChangeRow, approval_id)
    if change is None or not change.fork:
        raise NotFound(f"there is no approval {approval_id}")
    automation.locked(session, change.project_id)
    session.refresh(change)
    if change.state != ("approved" if approved else "declined"):
        if change.state not in ("waiting", "declined"):
            raise Conflict(f"approval {approval_id} is {change.state} already")
        if change is not latest_of(session, change.project_id, change.pull_request or 0):
            raise Conflict(f"pull request {change.pull_request} has a newer commit than approval {approval_id}")
        if approved:
            _start(session, change)
        else:
            change.state = "declined"
            _tell_forge(session, change)
    return _describe(change)


def waiting(session: Session, window: Window, *, project: str | None) -> tuple[list[tracking.Approval], str | None]:
    where = [ChangeRow.project_id == projects.named(session, project).id] if project else []
    rows, cursor = page_of(session, ChangeRow, window, ChangeRow.state == "waiting", *where)
    return list(map(_describe, rows)), cursor


def _describe(change: ChangeRow) -> tracking.Approval:
    return tracking.Approval(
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


def _start(session: Session, change: ChangeRow) -> None:
    change.state = "approved"
    change.run = launch(
        session,
        change.project,
        change.kind,
        head=change.head,
        base=change.base,
        base_rule="merge_base" if change.pull_request else "before_push" if change.kind == "push" else "given",
        untrusted=change.fork,
    )
    _tell_forge(session, change)


def _tell_forge(session: Session, change: ChangeRow) -> None:
    chores.request_answer(session, change.project_id, ChangeRow.id == change.id)
